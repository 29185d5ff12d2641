"""Parsing and formatting of kernel expressions: `periodic(period=2*pi, inputs=[t]) * squared_exponential`."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from ssgp_bench.configuration.formulas import MAX_LENGTH
from ssgp_bench.errors import InputError
from ssgp_bench.operators.kernels import BASIC_KERNELS, BasicKernel, Kernel, Product, Sum, as_tensor

MAX_KERNELS = 8


def parse_kernel(text: str, inputs: Sequence[str], parse_number: Callable[[str], float]) -> Kernel:
    """Parse `text` as a kernel on `inputs`. `parse_number` evaluates the formula of each hyperparameter."""
    source = " ".join(text.replace("^", "**").split())

    def make_input_error(node: ast.expr | ast.keyword, reason: str) -> InputError:
        return InputError(f"in the kernel {source!r}, {ast.get_source_segment(source, node)!r} {reason}")

    def build_kernel(node: ast.expr) -> Kernel:
        match node:
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return build_kernel(left) + build_kernel(right)
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                return build_kernel(left) * build_kernel(right)
            case ast.Name(id=name) if name in BASIC_KERNELS:
                return BASIC_KERNELS[name]()
            case ast.Call(func=ast.Name(id=name), args=[], keywords=keywords) if name in BASIC_KERNELS:
                return build_basic_kernel(BASIC_KERNELS[name], keywords)
        raise make_input_error(
            node, f"is not a kernel; combine {', '.join(BASIC_KERNELS)} with + and *, and give settings by name"
        )

    def build_basic_kernel(kernel_class: type[BasicKernel], keywords: list[ast.keyword]) -> BasicKernel:
        settings: dict[str, Any] = {}
        for keyword in sorted(keywords, key=lambda keyword: keyword.arg != "inputs"):
            value = keyword.value
            parts = [ast.unparse(part) for part in (value.elts if isinstance(value, ast.List) else [value])]
            if keyword.arg == "inputs":
                if not parts or not set(parts) <= set(inputs) or len(set(parts)) < len(parts):
                    raise make_input_error(keyword, f"must list some of {', '.join(inputs)}, each once")
                settings["inputs"] = tuple(map(inputs.index, parts))
            elif keyword.arg in kernel_class().hyperparameters:
                values = [parse_number(part) for part in parts]
                value_count = 1 if keyword.arg in kernel_class.scalar_names else len(settings.get("inputs", inputs))
                if len(values) not in (1, value_count) or min(values) <= 0:
                    raise make_input_error(
                        keyword, "must be a positive number" + f", or a list of {value_count}" * (value_count > 1)
                    )
                settings[keyword.arg] = values if len(values) > 1 else values[0]
            else:
                raise make_input_error(
                    keyword,
                    f"is unknown; {kernel_class.name} has {', '.join(kernel_class().hyperparameters)} and inputs",
                )
        return kernel_class(**settings)

    if len(source) > MAX_LENGTH:
        raise InputError(f"a kernel has {len(source)} characters; the limit is {MAX_LENGTH}")
    try:
        kernel = build_kernel(ast.parse(source, mode="eval").body)
    except (SyntaxError, RecursionError) as error:
        raise InputError(f"the kernel {source!r} is malformed: {error.args[0]}") from None
    if len(list_basic_kernels(kernel)) > MAX_KERNELS:
        raise InputError(f"a kernel may combine at most {MAX_KERNELS} basic kernels")
    return kernel


def list_basic_kernels(kernel: Kernel) -> list[BasicKernel]:
    """The leaves of a kernel expression, from left to right."""
    basic_kernels: list[BasicKernel] = []

    def record_kernel(basic: BasicKernel) -> BasicKernel:
        basic_kernels.append(basic)
        return basic

    kernel.map_basic_kernels(record_kernel)
    return basic_kernels


def format_kernel(kernel: Kernel, inputs: Sequence[str], digits: int = 17) -> str:
    """Format `kernel` in the syntax of `parse_kernel`, with `digits` significant digits."""
    if isinstance(kernel, Sum | Product):
        parts = [(part, format_kernel(part, inputs, digits)) for part in (kernel.left, kernel.right)]
        if isinstance(kernel, Sum):
            return " + ".join(text for _, text in parts)
        return " * ".join(f"({text})" if isinstance(part, Sum) else text for part, text in parts)
    if not isinstance(kernel, BasicKernel) or not set(kernel.inputs or ()) <= set(range(len(inputs))):
        raise InputError(f"a kernel must combine {', '.join(BASIC_KERNELS)}, on inputs numbered 0 to {len(inputs) - 1}")
    settings = {
        name: [f"{number:.{digits}g}" for number in as_tensor(value).reshape(-1).tolist()]
        for name, value in kernel.hyperparameters.items()
        if value is not None
    }
    texts = [
        f"{name}={numbers[0] if len(numbers) == 1 else '[' + ', '.join(numbers) + ']'}"
        for name, numbers in settings.items()
    ]
    if kernel.inputs is not None:
        texts.append(f"inputs=[{', '.join(inputs[axis] for axis in kernel.inputs)}]")
    return f"{kernel.name}({', '.join(texts)})"
