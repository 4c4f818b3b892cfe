import numpy as np

from labeledsim.cli import main


def test_demo_prints_measured_values_beside_true_ones(capsys):
    main(["demo"])
    printed = capsys.readouterr().out
    rows = [line.split() for line in printed.splitlines()[-4:]]
    assert [row[0] for row in rows] == ["V1", "V2", "V4", "IT"]
    table = np.array([row[1:] for row in rows], float)
    np.testing.assert_allclose(table[:, :4], table[:, 4:], atol=0.02)
    assert "100% Completed" in printed
