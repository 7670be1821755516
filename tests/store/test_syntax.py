from importlib.resources import files

import pytest

from uq_bench.core.digests import compute_digest
from uq_bench.store.syntax import MESSAGE_FUNCTIONS, ModuleSyntax, canonicalize_syntax

LOGGER = "import logging\nlog = logging.getLogger(__name__)\n"
PREDICTOR = "from uq_bench.methods.predictor import Predictor\nclass P(Predictor):\n def notes(self): "
SAMPLE = r'''
from dataclasses import dataclass
@dataclass
class Layer[T: int](Base, flag=True):
    """A docstring."""
    width: int = 0x10
    async def run[**P](self, a, /, b=1e-3, *rest, c: "T" = None, **options) -> T:
        label = f"{a!r:>{b}} {c=} {{é}} {a:{b}.{c}f}" u"\N{DEGREE SIGN}\U0001fae9" f'{options["x"]}'
        match a:
            case [1, *_] | {"k": False, **others} if b:
                return lambda x=b"\0": (yield x[1:, ..., ::2])
        try:
            del a
        except* OSError:
            type Alias[U] = list[U]
        return {**options, label: [-x for x in rest if (y := x) is not None], 2j: ()}
'''


def canonicalize(source, is_internal=False):
    return canonicalize_syntax(ModuleSyntax(source.encode()), is_internal)


def compare_texts(template, is_internal=False):
    """Return whether two substitutions for `TEXT` have the same canonical form."""
    first, second = (canonicalize(template.replace("TEXT", text), is_internal) for text in ("A b.", "C d."))
    return first == second


def test_the_canonical_form_is_the_same_on_every_python_version():
    assert compute_digest(canonicalize(SAMPLE)) == "6a4de1ca1e5ca3d4e653d8b5da0a11b7"


@pytest.mark.parametrize(
    "source",
    [
        '"""A."""\ndef f(x):  # b\n    """C."""\n    return (x +\n 1)',
        LOGGER + "def f(x):\n log.info('%s of %d', x.name, len(x))\n return x + 1",
        LOGGER + "def f(x):\n if x > 2:\n  log.debug(f'{x:.2f}' if x else 'none')\n return x + 1",
        "from warnings import warn\ndef f(x):\n warn('a', Warning)\n print('{}'.format(x))\n return x + 1",
    ],
)
def test_comments_formatting_and_logging_are_omitted(source):
    assert canonicalize(source) == canonicalize("def f(x):\n    return x + 1\n")


def test_progress_bars_are_omitted():
    with_bar = "from tqdm import tqdm\nfor x in tqdm(items, desc='a', total=len(items)): f(x)"
    assert canonicalize(with_bar) == canonicalize("for x in items: f(x)")


@pytest.mark.parametrize(
    "template",
    [
        LOGGER + "log.info('TEXT %s', next(batches))",
        "raise ValueError(f'TEXT {x}' + 'TEXT')",
        "assert x, 'TEXT'",
        "def f(x):\n message = f'TEXT {x}'\n raise ValueError(message)",
        "try: f()\nexcept OSError as error: raise ValueError(f'TEXT {error}') from error",
        PREDICTOR + "return [f'TEXT {self.x}']",
    ],
)
def test_the_text_of_messages_is_omitted(template):
    assert compare_texts(template)


@pytest.mark.parametrize(
    "template",
    [
        "HINT = 'TEXT'\ndef f(x): raise UserError(f'{x} {HINT}')",
        "def diagnose_collapse(self): return 'TEXT'",
        "self._notes[key] = f'TEXT {count}'",
    ],
)
def test_message_conventions_apply_only_to_this_package(template):
    assert compare_texts(template, is_internal=True) and not compare_texts(template)


@pytest.mark.parametrize(
    "template",
    [
        "def log(x): ...\nlog('TEXT')",
        "import torch\ntorch.log('TEXT')",
        "self.log('TEXT', loss)",
        "log = Recorder()\nlog.info('TEXT')",
        LOGGER + "def f(log): log.info('TEXT')",
        LOGGER + "log.info('%s', mode := 'TEXT')",
        LOGGER + "log.info('%s', layers.pop('TEXT'))",
        LOGGER + "log.info('%s', dataset['TEXT'])",
        LOGGER + "log.info('%s', mode == 'TEXT' and reseed())",
        LOGGER + "if mode == 'TEXT': log.info('%s', reseed())",
        "from mine import print\nprint('TEXT')",
        "from mine import *\nprint('TEXT')",
        "print('TEXT', file=buffer)",
        "from tqdm import tqdm\nfor x in tqdm(load('TEXT')): f(x)",
        "class Options(BaseModel):\n mode: Literal['TEXT']",
        "def f(mode: Literal['TEXT']): ...",
        "'TEXT'\noptions = parse(__doc__)",
        "raise StopIteration('TEXT')",
        "try: raise ValueError('TEXT')\nexcept ValueError as error: mode = str(error)",
        "PROMPT = 'TEXT'\nprint(PROMPT)\nencode(PROMPT)",
        "PROMPT = 'TEXT'",
        "def f():\n mode = 'TEXT'\n print(mode)\n return g(**locals())",
        "def f(self, mode):\n mode = 'TEXT'\n print(mode)\n self.save_hyperparameters()",
        "class Melody(Module):\n def encode(self): return ['TEXT']",
    ],
)
@pytest.mark.parametrize("is_internal", [False, True])
def test_text_that_can_change_a_result_is_retained(template, is_internal):
    assert not compare_texts(template, is_internal)


def test_every_message_function_is_defined_in_the_package():
    source = "".join(path.read_text(encoding="utf-8") for path in files("uq_bench").rglob("*.py"))
    assert not [name for name in MESSAGE_FUNCTIONS if f"def {name}(" not in source]


def test_similar_constructs_are_distinguished():
    sources = [f"x = {value}" for value in ("0", "0.0", "False", "None", "''", "b''", "()", "[]", "y", "'y'")]
    sources += [f"match x:\n case {value}: f()" for value in ("None", "False", "0")]
    sources += [
        "x[1:]",
        "x[:1]",
        "if x:\n f()\ng()",
        "if x:\n f()\n g()",
        "if x: pass\nelse: f()",
        "if x: f()",
    ]
    sources += ["from . import x", "from .. import x", "raise FoundError(1)", "raise FoundError(2)"]
    assert len(set(map(canonicalize, sources))) == len(sources)
