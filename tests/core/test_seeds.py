import os
import subprocess
import sys

from uq_bench.core.seeds import SeedName, create_rng, derive_seed


def test_distinct_names_give_distinct_streams():
    names = [(0, "batches", 1), (1, "batches", 0), (0, "noise", 1), (0, "batches")]
    assert len({create_rng(*seed_parts).random() for seed_parts in names}) == len(names)
    assert create_rng(*names[0]).random() == create_rng(*names[0]).random()


def test_another_process_gets_the_same_seed_without_importing_torch():
    code = "import sys, uq_bench.core.seeds as s; print(s.derive_seed('noise', 3), 'torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "7"})
    assert output.decode().split() == [str(derive_seed("noise", 3)), "False"]


def test_seed_name_gives_the_same_seed_as_its_value():
    assert derive_seed(SeedName.SUBSET, SeedName.HELD_OUT) == derive_seed("subset", "held out")
