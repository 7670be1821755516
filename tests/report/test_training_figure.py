from uq_bench.report.collect import collect_runs
from uq_bench.report.figures import networks
from uq_bench.report.groups import group_runs
from uq_bench.report.palette import LineStyle


def test_each_epoch_averages_the_networks_that_reached_it(write_run, monkeypatch):
    lines = []
    monkeypatch.setattr(
        networks, "draw_line", lambda _, x, y, *args, **options: lines.append((list(x), list(y)))
    )
    directory = write_run(curves=[{"val_error": [0.5]}, {"val_error": [0.25, 0.125]}])
    [group] = group_runs(collect_runs([directory]).finished)
    list(networks.plot_training(group, {group.entries[0]: LineStyle("#000000", "o", "-")}))
    assert lines == [([1, 2], [0.375, 0.125])]
