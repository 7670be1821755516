import pytest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-m method=vanilla,temperature dataset.val_size=0", "Set dataset.val_size above 0"),
        ("-m method=vanilla,kfla method.prior_precision=marglik", "linearised"),
        ("-m dataset=digits,mnist", "(in the run mnist lenet vanilla seed 0)"),
        ("method=vanilla method.members=2", "takes one network"),
        ("trainer.accelerator=cpu trainer.devices=3", "can't be shared equally by 3 devices"),
        ("trainer.num_nodes=2", "NODE_RANK"),
    ],
)
def test_an_invalid_run_stops_the_sweep_before_any_training(get_error_message, arguments, message):
    assert message in get_error_message(*arguments.split())


def test_a_dry_run_lists_stored_runs_and_missing_networks(cli, capsys):
    cli()
    capsys.readouterr()
    assert cli("-m", "--dry-run", "method=vanilla,llla,ensemble,fvvc", "method.members=3") == []
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines == [
        "digits mlp vanilla seed 0 stored",
        "digits mlp llla seed 0 to score",
        "digits mlp ensemble seed 0 trains 2 networks",
        "digits mlp fvvc seed 0 trains 1 network",
        "4 runs, 1 stored. 3 networks will train.",
    ]
    assert len(cli.list_entries("network")) == 1 and not cli.output_directory.exists()
