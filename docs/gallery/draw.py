"""Redraw the gallery from the built-in problems: `python docs/gallery/draw.py [name ...]`."""

import sys
from pathlib import Path

from PIL import Image

from ssgp_bench.configuration import registry
from ssgp_bench.operators.fitting import TIME_LIMIT, constrain, read_example
from ssgp_bench.operators.problems.evaluation_grid import build_evaluation_grid
from ssgp_bench.operators.problems.problem import read_definition
from ssgp_bench.reporting.constrained.constrained_figures import draw_figure

for name in sys.argv[1:] or registry.list_config_files("problem"):
    example, model = read_example(read_definition(name), TIME_LIMIT), constrain(name)
    path = Path(__file__).with_name(f"{name}.png")
    grid = build_evaluation_grid(example, model.observations[0], model.findings)
    draw_figure(model, example, grid, name, [path], dpi=90)
    Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
