from uq_bench.core.errors import format_suggestion, format_truncated_list


def test_suggestion_gives_closest_match_or_all_names():
    assert format_suggestion("cifar1", ["mnist", "cifar10"]) == "Did you mean 'cifar10'?"
    assert format_suggestion("xyz", ["mnist", "cifar10"]) == "Choose from: cifar10, mnist."
    assert format_suggestion("xyz", []) == "It takes no options."


def test_long_list_is_truncated():
    assert format_truncated_list(range(3)) == "0, 1, 2"
    assert format_truncated_list(range(10)) == "0, 1, 2 and 7 more"
