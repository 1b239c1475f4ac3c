"""Break a package in one place at a time, and list the breaks that its tests miss.

    python -m tests.mutation search [--sample 300] [--only judge.py ...]

No file is changed: each mutant is imported by a process of its own.
"""

import argparse
import ast
import copy
import importlib
import importlib.abc
import importlib.machinery
import multiprocessing
import os
import random
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
SLOW_IMPORTS = ["onnx_ir", "onnxruntime", "scipy.linalg", "scipy.special"]
PATIENCE = 3  # times as long as the tests take: a mutant that needs more does not end
OPPOSITES = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.Lt: ast.GtE,
    ast.GtE: ast.Lt,
    ast.Gt: ast.LtE,
    ast.LtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
}
OPPOSITE_NAMES = {"min": "max", "max": "min", "any": "all", "all": "any"}


class Mutant(NamedTuple):
    path: Path
    place: int  # of the node, in the order of ast.walk
    line: int
    kind: str
    before: str
    after: ast.AST

    def __str__(self):
        change = f"{self.before[:70]!r} to {ast.unparse(self.after)[:70]!r}"
        return f"{self.path.name}:{self.line} {self.kind}: {change}"


def changes(node):
    """Each kind of break that suits the node, with the node that replaces it."""

    def with_fields(**fields):
        changed = copy.copy(node)
        vars(changed).update(fields)
        return changed

    match node:
        case ast.BinOp(op=op) | ast.BoolOp(op=op) if type(op) in OPPOSITES:
            yield "operator", with_fields(op=OPPOSITES[type(op)]())
        case ast.Compare(ops=[op, *others]):
            yield "comparison", with_fields(ops=[OPPOSITES[type(op)](), *others])
        case ast.UnaryOp(op=ast.Not() | ast.USub(), operand=operand):
            yield "negation", operand
        case ast.Name(id=name) if name in OPPOSITE_NAMES:
            yield "operator", with_fields(id=OPPOSITE_NAMES[name])
        case ast.Constant(value=bool(value)):
            yield "flag", ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield "number", ast.Constant(value * 10 or 1)
        case ast.If() | ast.IfExp():
            yield "branch never taken", with_fields(test=ast.Constant(False))
        case ast.Expr(value=ast.Call()) | ast.AugAssign() | ast.Delete():
            yield "statement left out", ast.Pass()


def mutants_of(path):
    for place, node in enumerate(ast.walk(ast.parse(path.read_text()))):
        for kind, after in changes(node):
            yield Mutant(path, place, node.lineno, kind, ast.unparse(node), after)


class MutantImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, mutant):
        self.mutant = mutant

    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if not spec or spec.origin != str(self.mutant.path):
            return None
        spec.loader = self
        return spec

    def exec_module(self, module):
        tree = ast.parse(self.mutant.path.read_text())
        broken = list(ast.walk(tree))[self.mutant.place]
        after = self.mutant.after

        class Replacer(ast.NodeTransformer):
            def visit(self, node):
                return after if node is broken else self.generic_visit(node)

        tree = ast.fix_missing_locations(Replacer().visit(tree))
        exec(compile(tree, self.mutant.path, "exec"), vars(module))


class QuickestFirst:
    """A pytest plugin that times the tests, and orders them by the times of an earlier run."""

    def __init__(self, seconds):
        self.seconds = Counter(seconds)

    def pytest_collection_modifyitems(self, items):
        items.sort(key=lambda item: self.seconds[item.nodeid])

    def pytest_runtest_logreport(self, report):
        self.seconds[report.nodeid] += report.duration


def run_tests(folder, seconds):
    """Whether they pass, and each one's seconds."""
    timer = QuickestFirst(seconds)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
    status = pytest.main(["-x", "--tb=no", "-p", "no:cacheprovider", str(folder)], [timer])
    return status == pytest.ExitCode.OK, timer.seconds


def survives(job):
    mutant, folder, seconds = job
    if not (child := os.fork()):
        signal.alarm(int(PATIENCE * sum(seconds.values())) + 30)
        sys.meta_path.insert(0, MutantImporter(mutant))
        passed, _ = run_tests(folder, seconds)
        os._exit(0 if passed else 1)
    return os.waitpid(child, 0)[1] == 0


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.mutation")
    parser.add_argument("package", help="a folder of quantcli/, with a namesake in tests/")
    parser.add_argument("--only", nargs="+", default=["*.py"], help="files of the package")
    parser.add_argument("--sample", type=int, help="try this many mutants, drawn at random")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    package = ROOT / "quantcli" / options.package
    folder = ROOT / "tests" / options.package
    paths = sorted(path for pattern in options.only for path in package.rglob(pattern))
    every = [mutant for path in paths for mutant in mutants_of(path)]
    mutants = random.Random(options.seed).sample(every, options.sample or len(every))

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for name in SLOW_IMPORTS:
        importlib.import_module(name)
    # The clean run has a process of its own too, or it would import what the mutants must replace.
    forking = multiprocessing.get_context("fork")
    with forking.Pool(1) as pool:
        passed, seconds = pool.apply(run_tests, (folder, {}))
    if not passed:
        sys.exit(f"{folder}: the tests fail with no mutant.")
    survivors = Counter()
    with forking.Pool() as pool:
        results = pool.imap(survives, [(mutant, folder, seconds) for mutant in mutants])
        for number, (mutant, survived) in enumerate(zip(mutants, results, strict=True), 1):
            if survived:
                survivors[mutant.kind] += 1
                print(f"{number:4} {mutant}", flush=True)
    killed = len(mutants) - survivors.total()
    print(f"Killed {killed} of {len(mutants)} tried, of {len(every)}. Left: {dict(survivors)}")


if __name__ == "__main__":
    main()
