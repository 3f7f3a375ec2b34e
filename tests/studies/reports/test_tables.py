"""`Study.table`, `Study.compare` and the export to LaTeX."""

import shutil
import subprocess

import numpy as np
import pytest

import synthbench_jax as sb

SPECIAL_NAMES = [r"[a] 5% & $x_1^2$ #~{<\b>|", "*b"]


@pytest.fixture(scope="module")
def study():
    def make_shrunk_mean(shrinkage):
        return sb.host(lambda seed, data: {"estimate": shrinkage * data.y.mean(), "truth": 0})

    def make_dgp(noise_std, kind):
        return sb.LinearDGP(noise_std=noise_std)

    conditions = sb.grid(make_dgp, noise_std=[2, 0.5], kind=[*SPECIAL_NAMES, None])
    return sb.simulate(
        conditions,
        {SPECIAL_NAMES[0]: make_shrunk_mean(1), "half": make_shrunk_mean(0.5)},
        100,
        [12, 8],
        2,
    )


def test_compare_has_the_columns_of_summary(study):
    differences = study.compare(SPECIAL_NAMES[0])
    assert list(differences) == list(study.summary()) and set(differences.method) == {"half"}
    precision_rows = differences.query("measure == 'relative_precision'")
    np.testing.assert_allclose(precision_rows[["value", "mcse"]], [[300, 0]] * 12, atol=1e-4)
    with pytest.raises(ValueError, match="reference must be one of"):
        study.compare("whole")


def test_each_table_cell_shows_its_summary_row(study):
    rows = study.summary().query("measure == 'mse' and kind == '*b'")
    table = study.table("mse", "noise_std", ["n_samples", "method"], where={"kind": "*b"}, digits=4)
    assert table.index.tolist() == [0.5, 2] and table.columns.tolist()[1] == (8, "half")
    for row in rows.itertuples():
        cell = table.loc[row.noise_std, (row.n_samples, row.method)]
        assert cell == f"{row.value:.4f} ({row.mcse:.4f})"
    assert study.table("mse").index.names == ["noise_std", "kind", "n_samples"]
    assert study.table(["mse", "bias"], "kind", reference="half").shape == (3, 8)
    assert study.table("mse", where={"kind": None, "n_samples": [8]}).shape == (2, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": "kind", "columns": "method"}, r"also varies in \['noise_std', 'n_samples'\]"),
        ({"rows": "kind", "columns": "kind"}, "used only once"),
        ({"rows": "noise"}, "rows must be one of"),
        ({"where": {"noise_std": 1}}, r"noise_std must be one of \[2.0, 0.5\]"),
        ({"where": {"noise": 1}}, "key of where must be one of"),
    ],
)
def test_ambiguous_or_unknown_dimensions_raise(study, options, message):
    with pytest.raises(ValueError, match=message):
        study.table("mse", **options)


def test_latex_escapes_special_characters(study):
    table = study.table("mse", "kind", "method", where={"noise_std": 2, "n_samples": 8})
    escaped = r"{[}a{]} 5\% \& \$x\_1\textasciicircum{}2\$ \#\textasciitilde{}\{\textless{}"
    assert table.to_latex().count(escaped) == table.T.to_latex(escape=True).count(escaped) == 2
    assert r"noise\_std" in study.table("mse").to_latex()
    assert SPECIAL_NAMES[0] in table.to_latex(escape=False)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_pdflatex_compiles_a_table(study, tmp_path):
    body = study.table(["mse", "bias"], ["kind", "n_samples"]).to_latex()
    document = (
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    (tmp_path / "t.tex").write_text(document)
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True
    )
    assert process.returncode == 0, process.stdout


def test_a_requested_failure_rate_of_zero_is_shown(study):
    for reference in (None, "half"):
        table = study.table(["bias", "failure_rate"], reference=reference)
        assert set(table["failure_rate"].to_numpy().ravel()) == {"0.000 (0.000)"}


def test_a_constant_result_is_printed_without_losing_digits():
    def return_constants(seed, data):
        constants = {"a": 0.2, "b": np.float32(0.3), "c": 1e-5, "d": 123_456_789}
        return {**constants, "mixed": [0.125, 1.0, 3 * data.y[0]]}

    study = sb.simulate(sb.LinearDGP(), {"m": sb.host(return_constants)}, 150, 8, 2)
    table = study.table(list("abcd"))
    assert table.to_numpy().tolist() == [["0.2 (0)", "0.3 (0)", "1e-05 (0)", "123456789 (0)"]]
    assert study.table("mixed")["m"].tolist()[:2] == ["0.125 (0)", "1.00 (0.00)"]


def test_a_table_of_several_measures_is_not_labelled_with_one(study):
    where = {"noise_std": 2, "n_samples": 8, "kind": None}
    assert study.table(["bias", "mse"], where=where).index.tolist() == ["value"]
    assert study.table(["bias", "mse"], ["measure", "method"], where=where).columns == ["value"]
    assert study.table("bias", where=where).index.tolist() == ["bias"]


def test_cells_on_different_scales_have_different_decimals():
    conditions = sb.grid(lambda sd: sb.LinearDGP(coef=[0], noise_std=sd), sd=[1e-9, 1, 2, 3, 1e4])
    study = sb.simulate(
        conditions, {"m": sb.host(lambda seed, data: {"y": data.y[0] ** 2})}, 100, 8
    )
    cells = [[float(x.strip("()")) for x in cell.split()] for cell in study.table("y")["m"]]
    summary = study.summary()
    assert (
        abs(np.array(cells) - summary[["value", "mcse"]]).max(axis=1) < 0.3 * summary.mcse
    ).all()
    assert max(map(len, study.table("y")["m"])) < 21
