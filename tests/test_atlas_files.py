import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import nibabel
import nrrd
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr

import stwarp as st
from stwarp._atlas import sources

TABLE = """id,acronym,name,parent_structure_id,color_hex_triplet
1,root,root,,FFFFFF
2,NA,"a, b",1,019399
3,c,Zoë,2,1E5000
"""
TREE = {"id": 1, "acronym": "root", "children": [{"id": 2, "acronym": "NA", "children": [{"id": 3, "acronym": "c"}]}]}
IDS = np.random.default_rng(0).integers(4, size=(16, 18, 20)).astype(np.uint32)
STAIN = np.random.default_rng(1).integers(999, size=(8, 9, 10)).astype(np.uint16)


@pytest.fixture
def files(tmp_path):
    paths = {"reference": tmp_path / "r.nrrd", "annotation": tmp_path / "a.nrrd", "structures": tmp_path / "s.csv"}
    nrrd.write(str(paths["reference"]), STAIN, {"space directions": 50 * np.eye(3), "space": "LPS"})
    nrrd.write(str(paths["annotation"]), IDS, {"spacings": [25, 25, 25]})
    paths["structures"].write_text(TABLE, encoding="utf-8")
    return paths


def assert_is_the_atlas(atlas):
    np.testing.assert_array_equal(atlas.reference, STAIN)
    np.testing.assert_array_equal(atlas.annotation, IDS)
    assert (atlas.spacing, atlas.annotation_spacing) == ((50, 50, 50), (25, 25, 25))
    assert atlas.structures["acronym"].to_dict() == {1: "root", 2: "NA", 3: "c"}
    assert atlas.structures["path"].tolist() == [(1,), (1, 2), (1, 2, 3)]


def test_nrrd(files):
    assert_is_the_atlas(st.Atlas.from_files(**files))


def test_nifti_is_turned_by_its_header(files, tmp_path):
    for role, array, mm in (("reference", STAIN, 0.05), ("annotation", IDS, 0.025)):
        files[role] = tmp_path / f"{role}.nii.gz"
        nibabel.save(nibabel.Nifti1Image(array[::-1, ::-1].transpose(2, 0, 1), np.diag([mm, mm, mm, 1])), files[role])
    assert_is_the_atlas(st.Atlas.from_files(**files))


def test_tiff_needs_its_spacing(files, tmp_path):
    for role, array in (("reference", STAIN), ("annotation", IDS)):
        files[role] = tmp_path / f"{role}.TIF"
        tifffile.imwrite(files[role], array[..., ::-1])
    with pytest.raises(ValueError, match="Pass `spacing`"):
        st.Atlas.from_files(**files)
    assert_is_the_atlas(st.Atlas.from_files(**files, spacing=50, annotation_spacing=25, orientation="pil"))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace("a; b", "a, b"),
        TABLE.replace(",", "\t").replace("a\t b", "a, b"),
        "Regions, as exported\n\n" + TABLE.replace("id,acronym", " ID ,Acronym") + ",,,,\n\n",
        TABLE.replace("019399", "19399").replace("1,root", "1.0,root"),
    ],
)
def test_tables_as_people_save_them(files, text):
    clean = st.Atlas.from_files(**files).structures
    assert clean["color"].tolist() == ["#ffffff", "#019399", "#1e5000"]
    files["structures"].write_bytes(text.encode())
    pd.testing.assert_frame_equal(st.Atlas.from_files(**files).structures, clean)


@pytest.mark.parametrize(
    ("role", "damage", "message"),
    [
        ("reference", lambda raw: raw[:-200], "cannot be read as a volume"),
        ("reference", lambda raw: b"", "cannot be read as a volume"),
        ("annotation", lambda raw: raw.replace(b"25 25 25", b"10 10 10"), "not of one atlas"),
        ("structures", lambda raw: b"id,acronym\n7,x\n", "not in the structure table"),
        ("structures", lambda raw: raw.replace(b"3,c", b"2,c"), "distinct whole numbers"),
        ("structures", lambda raw: b"a,b\n1,2\n", "no header line"),
        ("structures", lambda raw: raw.decode().encode("utf-16"), "not UTF-8"),
    ],
)
def test_damaged_files_are_named(files, role, damage, message):
    files[role].write_bytes(damage(files[role].read_bytes()))
    with pytest.raises(ValueError, match=message):
        st.Atlas.from_files(**files)


@pytest.fixture
def served(files, monkeypatch):
    """What a loopback server answers for each file, and a list of the requests made."""
    bodies = {role: path.read_bytes() for role, path in files.items()} | {
        "structures": json.dumps({"msg": [TREE]}).encode()
    }
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(bodies[self.path[1:]])

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for role, (name, _, checksum) in sources.ALLEN_FILES.items():
            url = f"http://127.0.0.1:{server.server_port}/{role}"
            monkeypatch.setitem(
                sources.ALLEN_FILES, role, (name, url, checksum and hashlib.sha256(bodies[role]).hexdigest())
            )
        yield bodies, requests
        server.shutdown()


def test_allen_is_downloaded_once(served, tmp_path, monkeypatch):
    monkeypatch.setenv("STWARP_CACHE", str(tmp_path / "cache"))
    assert_is_the_atlas(st.Atlas.allen())
    assert "2017" in st.Atlas.allen().name
    assert len(served[1]) == 3


@pytest.mark.parametrize("role", ["reference", "annotation", "structures"])
def test_a_cut_off_download_leaves_no_broken_cache(served, tmp_path, role):
    bodies, whole = served[0], served[0][role]
    bodies[role] = whole[:-40]
    with pytest.raises(OSError, match="Could not download"):
        st.Atlas.allen(cache=tmp_path / "cache")
    kept = {path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()}
    assert kept <= {name for other, (name, *_) in sources.ALLEN_FILES.items() if other != role}
    bodies[role] = whole
    assert_is_the_atlas(st.Atlas.allen(cache=tmp_path / "cache"))


def test_brainglobe(tmp_path, monkeypatch):
    monkeypatch.setenv("BRAINGLOBE_CONFIG_DIR", str(tmp_path))
    root = tmp_path / "brainglobe-atlasapi"
    for place, array in (
        ("templates/t/1_0/template", IDS.astype(np.uint16) + 1),
        ("templates/n/1_0/template", IDS.astype(np.uint16) + 7),
        ("annotation-sets/a/1_0/annotations_compressed", IDS),
    ):
        level = {"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": [0.1] * 3}]}
        axes = [{"name": name, "type": "space", "unit": "millimeter"} for name in "zyx"]
        ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
        group = zarr.create_group(root / f"{place}.ome.zarr", attributes={"ome": ome})
        group.create_array("s0", data=array, dimension_names=list("zyx"))
    manifest = {
        "name": "toy",
        "version": "1.0",
        "resolution": [100] * 3,
        "shape": IDS.shape,
        "symmetric": True,
        "terminology": {"location": "/terminologies/x/1_0"},
        "annotation_set": {"location": "/annotation-sets/a/1_0", "template": {"location": "/templates/t/1_0"}},
        "additional_references": [{"name": "one_nissl", "location": "/templates/n/1_0"}],
    }
    terms = "identifier,parent_identifier,name,abbreviation,color_hex_triplet,root_identifier_path\n"
    terms += '1,,root,root,#FFFFFF,[1]\n2,1,b,b,#0A0B0C,"[1, 2]"\n3,2,c,c,#00FF00,"[1, 2, 3]"\n'
    for name, text in (
        ("atlases/toy_100um/1_0/manifest.json", json.dumps(manifest)),
        ("terminologies/x/1_0/terminology.csv", terms),
    ):
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(text)

    atlas = st.Atlas.from_brainglobe("toy_100um", folder=tmp_path)
    np.testing.assert_array_equal(atlas.annotation, IDS[..., ::-1])
    np.testing.assert_array_equal(atlas.reference, IDS[..., ::-1] + 7)
    assert atlas.structures.loc[2].tolist() == ["b", "b", "#0a0b0c", (1, 2)]
    assert atlas.name == "BrainGlobe toy_100um 1.0"
