from uq_bench.core.groups import list_group_options
from uq_bench.report.palette import FALLBACK_STYLES, assign_styles

LLLA_STYLE = ("#D55E00", "*")


def create_config(color, marker):
    return {"method": {"plot": {"color": color, "marker": marker}}}


def get_styles(groups):
    return {entry.label: style for entry, style in assign_styles(groups).items()}


def test_built_in_and_fallback_styles_are_all_distinct(write_run, load_groups):
    methods = [*list_group_options("method"), "custom", *(f"other{index}" for index in range(12))]
    for method in methods:
        write_run(method)
    styles = get_styles(load_groups())
    assert len({style[:2] for style in styles.values()}) == len(methods)
    assert len({style.colour for label, style in styles.items() if label.startswith("other")}) == 12
    assert styles["llla"][:2] == LLLA_STYLE
    assert styles["custom"][:2] == FALLBACK_STYLES[0]


def test_method_keeps_its_colour_across_datasets_and_variants(write_run, load_groups):
    for dataset, variant in [("a", ""), ("b", ""), ("b", "x")]:
        write_run("llla", dataset=dataset, variant=variant)
    first, second, variant = assign_styles(load_groups()).values()
    assert first == second == (*LLLA_STYLE, "-")
    assert variant == (first.colour, "o", "--")


def test_stored_style_takes_precedence(write_run, load_groups):
    write_run("llla", config=create_config("#112233", "s"))
    write_run("custom", config=create_config("#445566", "v"))
    assert get_styles(load_groups()) == {"llla": ("#112233", "s", "-"), "custom": ("#445566", "v", "-")}


def test_inherited_style_differs_from_the_built_in_one(write_run, load_groups):
    write_run("custom", config=create_config(*LLLA_STYLE))
    write_run("llla")
    assert get_styles(load_groups()) == {"llla": (*LLLA_STYLE, "-"), "custom": (LLLA_STYLE[0], "o", "--")}


def test_style_does_not_separate_seeds(write_run, load_groups):
    write_run("llla", 0, config={"method": {"plot": None}})
    write_run("llla", 1, config=create_config("#112233", "s"))
    write_run("llla", 2, config=create_config("#445566", "v"), variant="method.plot.marker=v")
    [group] = load_groups()
    [entry] = group.entries
    assert len(entry.seed_runs) == 3
    assert get_styles([group]) == {"llla": ("#112233", "s", "-")}
