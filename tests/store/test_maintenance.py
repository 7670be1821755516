from uq_bench.cli import main
from uq_bench.store.store import create_entry_lock


def test_prune_skips_locked_entries_user_files_and_by_default_networks(cli, capsys):
    cli()
    (user_directory := cli.store_directory / "features" / "notes").mkdir()
    assert main(["store", "list", f"paths.store={cli.store_directory}"]) == 0
    assert "Mlp on digits, seed 0" in capsys.readouterr().out

    locked_entry = cli.list_entries("predictions")[0]
    with create_entry_lock(locked_entry):
        assert main(["store", "prune", str(cli.store_directory)]) == 0
    assert cli.list_entries("features") == [user_directory] and cli.list_entries("predictions") == [
        locked_entry
    ]
    assert [cost.reused for cost in cli()[0].costs if cost.stage == "network"] == [True]

    assert main(["store", "prune", "--networks", str(cli.store_directory)]) == 0
    assert not cli.list_entries("network")


def test_missing_store_is_reported(tmp_path, capsys):
    assert main(["store", "list", str(tmp_path / "absent")]) == 2
    assert "no store at" in capsys.readouterr().err
