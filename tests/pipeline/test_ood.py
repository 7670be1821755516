import shutil


def get_split_sizes(run):
    return {split.name: split.n for split in run.splits}


def test_ood_sets_are_datasets_named_directories_or_any_path(cli, create_image_directory):
    create_image_directory("data/lsun", count=2)
    user_directory = create_image_directory("my pets (é)", count=3)
    [run] = cli(
        f"suite.ood=[lsun,{user_directory},photos,digits]", "dataset.classes=[0,1,2]", "suite.ood_size=100"
    )
    assert list(get_split_sizes(run).items())[1:] == [
        ("ood/lsun", 6),
        ("ood/my pets (é)", 9),
        ("ood/photos", 100),
        ("ood/digits", 100),
    ]


def test_a_dataset_is_never_its_own_ood_set(cli):
    assert list(get_split_sizes(cli("suite.ood=[digits,noise]")[0])) == ["test", "ood/noise"]


def test_the_datasets_root_is_rejected_as_an_ood_set(get_error_message, create_image_directory):
    root = create_image_directory()
    message = get_error_message(
        "dataset=folder", f"dataset.root={root}", "backbone=mlp", f"suite.ood=[{root}]"
    )
    assert "60 of the 60 images of ood/images" in message and "Remove it from suite.ood" in message


def test_the_report_counts_images_that_are_excluded_from_scoring(cli, create_image_directory):
    train, test = create_image_directory("pets/train"), create_image_directory("pets/test", seed=1)
    other = create_image_directory("other", seed=2)
    for directory in (test, other):
        shutil.copy(train / "a/0.png", directory / "a/copy.png")
    [run] = cli("dataset=folder", f"dataset.root={train.parent}", "backbone=mlp", f"suite.ood=[{other}]")
    assert get_split_sizes(run) == {"test": 60, "ood/other": 60}
    notes = "; ".join(run.notes)
    assert "1 of 61 test images are identical to train images" in notes
    assert "1 of 61 images of ood/other are identical" in notes


def test_a_directory_of_outliers_is_scored_only_on_its_held_out_part_and_marked(cli, create_image_directory):
    outliers, other = create_image_directory("outliers"), create_image_directory("other", seed=1)
    [run] = cli("objective=oe", f"objective.outliers={outliers}", f"suite.ood=[{outliers},{other}]")
    assert get_split_sizes(run) == {"test": 449, "ood/outliers (seen in training)": 15, "ood/other": 60}
    assert {split.name: split.n for split in run.learned_from}["outliers"] == 45
