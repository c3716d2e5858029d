from pathlib import Path

import numpy as np
import pytest

import stwarp as st
from stwarp.cli import main
from tissue import stack

HOSTILE = "<img src=x onerror=\"document.title='ran'\">&$x_{"


def test_the_worst_sections_come_first_and_names_stay_text(atlas, browser, tmp_path):
    adata = stack(atlas, [2400, 2600, 2800, 3000])
    adata.obs["section"] = adata.obs["section"].cat.rename_categories(["good", HOSTILE, "noise", "sparse"])
    adata.obsm["spatial"][20000:30000] = np.random.default_rng(0).uniform(0, 4000, (10000, 2))
    adata = adata[:33000].copy()
    st.tl.align_atlas(adata, atlas, library_key="section", um_per_unit=1, plane="coronal")
    st.report(adata, atlas, tmp_path / "report.html")
    with browser() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        names = page.locator("#sections tbody td:first-child").all_inner_texts()
        assert names[:2] == ["noise", "sparse"] and set(names[2:]) == {"good", HOSTILE}
        assert "No convincing match" in page.locator("#sections tbody tr").first.inner_text()

        page.get_by_role("link", name=HOSTILE).click()
        section = page.locator(":target")
        assert section.locator("h2").inner_text() == HOSTILE
        assert section.locator("img").evaluate("image => image.naturalWidth") > 1000
        assert not section.get_by_text("nats against chance").is_visible()
        section.get_by_text("All figures").click()
        assert section.get_by_text("nats against chance").is_visible()
        assert page.title() == "stwarp report"
        assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "report.html").as_uri()]


def test_a_pair_and_a_stack_from_the_command_line(plain, atlas, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    st.tl.align(plain.source, plain.target, copy=True).write_h5ad("pair.h5ad")
    plain.target.write_h5ad("target.h5ad")
    st.tl.align_stack(stack(atlas, [2600, 2700, 2800]), library_key="section", z_key="z", copy=True).write_h5ad(
        "stack.h5ad"
    )
    assert main(["report", "pair.h5ad", "--reference", "target.h5ad", "-o", "pair.html"]) == 0
    assert main(["report", "stack.h5ad", "-o", "stack.html"]) == 0
    assert [Path(name).read_text().count("<img") for name in ("pair.html", "stack.html")] == [1, 4]
    with pytest.raises(ValueError, match="no atlas"):
        st.report("pair.h5ad", atlas, "wrong.html")
    assert not Path("wrong.html").exists()
