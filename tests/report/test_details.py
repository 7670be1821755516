import pandas as pd
import pytest


def test_conformal_table_covers_test_and_corrupted_splits(cli):
    cli("conformal.names=[lac,aps]", "suite.corruptions=[fog,snow]", "suite.severities=[5]")
    [path] = cli.output_directory.glob("report/tables/*conformal.csv")
    table = pd.read_csv(path).set_index(["Rule", "Split"]).filter(like="Coverage").iloc[:, 0]
    value = cli.read_results().query("metric == 'coverage/lac' and split == 'test'").value.item()
    assert len(table) == 4 and table["lac", "test"] == pytest.approx(value)
