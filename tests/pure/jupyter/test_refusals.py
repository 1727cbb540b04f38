"""State that cannot be saved blocks a loan under Preserve, and is named under BestEffort."""

import pytest

from sublet.jupyter import NotSaved, read_activity


async def refusal(lab, **overrides):
    with pytest.raises(NotSaved) as raised:
        await lab.save(**overrides)
    assert lab.saves() == []
    return raised.value


async def test_unsavable_variables_and_other_languages(lab):
    await lab.run("""
class Owner:
    def __del__(self): pass
class Unwritable(Owner):
    def __reduce__(self): raise TypeError("never")
class Unreadable(Owner):
    def __reduce__(self): return int, ("not a number",)
class ndarray:
    __module__ = "cupy"
shared = [1]
unwritable, unreadable, on_gpu, good = [shared, Unwritable()], Unreadable(), ndarray(), {"shared": shared}""")
    before = await read_activity(lab.server)
    refused = await refusal(lab)
    assert refused.reason == "UnsavableVariable"
    assert refused.message.startswith("a.ipynb: cannot save unwritable (saved without a part of it: a Unwritable: Type")
    assert await read_activity(lab.server, refused.marks) == before

    await lab.open("r.ipynb", kernel="ir")
    await lab.run("1", "r.ipynb")
    saved = await lab.save(policy="BestEffort")
    assert saved.skipped[0] == "r.ipynb: all variables (its kernel, ir, is not Python)"
    assert [item.split()[1] for item in saved.skipped[1:]] == ["unwritable", "on_gpu", "unreadable"]
    await lab.close_all()
    assert (await lab.restore(saved.path)).problems == ()
    notice = await lab.run("assert good['shared'] is shared")
    assert "unreadable (would not load again: ValueError" in notice
    assert "r.ipynb" in notice


async def test_another_language_blocks(lab):
    await lab.open("r.ipynb", kernel="ir")
    await lab.run("1", "r.ipynb")
    assert (await refusal(lab)).reason == "UnsupportedKernel"


async def test_no_volume_matters_only_with_something_to_save(lab):
    await lab.run("1 + 1")
    assert (await lab.save(volumes=[])).path == ""
    await lab.run("x = 1")
    refused = await refusal(lab, volumes=[str(lab.home / "missing")])
    assert refused.reason == "NoVolume"
    assert "PersistentVolumeClaim" in refused.message


async def test_too_little_disk(lab):
    await lab.run("""
import shutil, types
shutil.disk_usage = lambda path: types.SimpleNamespace(free=10 << 20)
small, big = 1, bytes(5 << 20)""")
    assert (await refusal(lab)).reason == "NoSpace"
    saved = await lab.save(policy="BestEffort")
    assert saved.skipped == ("a.ipynb: big (too big for the volume's free space)",)
