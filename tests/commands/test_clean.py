import pytest

from kit.finished import finished_copy
from spineboard.state.lease import Lease


@pytest.fixture
def folder(tmp_path_factory, capsys):
    return finished_copy(tmp_path_factory, capsys)


def names(path):
    return {child.name for child in path.iterdir()}


def of(listing, part):
    return {path: time for path, time in listing.items() if part in str(path)}


def test_only_summaries_and_evidence_stay(folder):
    before, status = folder.listing(), folder.command("status")
    said = folder.command("clean")
    assert "from 3 finished files" in said and "1 file with quarantined events" in said
    assert names(folder.task("empty").state) == {"summary.json"}
    # The state of `night/lossy` lies inside that of `night`.
    assert names(folder.task("night").state) == {"summary.json", "lossy"}
    assert names(folder.task("night", "convert").state) == {"summary.json", "lossy"}
    *crashes, good = (attempt["log"] for attempt in folder.summary("sparse")["attempts"])
    assert names(folder.task("sparse").state) == {"summary.json", "resolved.yaml", *crashes}
    assert crashes and folder.task("sparse").state / good in before
    for kept in "/lossy", ".LARCV.root", ".hdf5":
        assert of(folder.listing(), kept) == of(before, kept) != {}
    assert folder.command("status") == status
    assert "from 0 finished files" in folder.command("clean")


def test_a_cleaned_campaign_verifies_and_launches_nothing(folder):
    folder.command("clean", "--intermediates")
    assert [path.name for path in folder.path.rglob("*.LARCV.root")] == ["lossy.LARCV.root"]
    assert "Verified 4 of 4" in folder.command("verify")
    folder.command("status")
    before = folder.listing()
    assert [outcome["status"] for outcome in folder.supervise("infer")] == ["complete"] * 4
    assert folder.listing().keys() == before.keys()
    assert of(folder.listing(), ".hdf5") == of(before, ".hdf5")


def test_a_dry_run_lists_just_what_a_real_one_removes(folder):
    before = folder.listing()
    *listed, _, _ = folder.command("clean", "--intermediates", "--dry-run").splitlines()
    assert folder.listing() == before
    folder.command("clean", "--intermediates")
    gone = before.keys() - folder.listing().keys()
    assert gone == {p for p in before if {str(p), str(p.parent)} & set(listed)} != set()


@pytest.mark.parametrize("why", ["leased", "unfinished", "changed"])
def test_a_file_that_may_need_its_state_keeps_it(folder, why):
    output, lease = folder.task("sparse").output, Lease(folder.task("sparse").state)
    if why == "leased":
        assert lease.take()
    elif why == "unfinished":
        output.unlink()
    else:
        output.write_bytes(b"short")
    before = of(folder.listing(), "/sparse").keys()
    try:
        assert "from 2 finished files" in folder.command("clean", "--intermediates")
        assert of(folder.listing(), "/sparse").keys() == before
    finally:
        lease.release()


def test_a_larcv_file_that_may_be_the_last_copy_stays(folder):
    larcv = [folder.task(name, "convert").output for name in ("night", "sparse")]
    folder.edit("night", "convert", adopted=True)
    source = folder.task("sparse", "convert").source
    source.unlink()
    source.symlink_to("nowhere")
    folder.command("clean", "--intermediates")
    assert all(path.is_file() for path in larcv)
