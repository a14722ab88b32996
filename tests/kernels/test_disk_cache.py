"""The kernel cache: shared by processes, private to the user, bounded, and robust to corruption."""

import ctypes
import os
import stat
import sys

import pytest

import samepix as sp
from samepix.devices import cpu
from samepix.kernels.cpu.context import KernelKey
from samepix.kernels.lang import disk_cache, jit
from samepix.kernels.lang.isa import ISAS
from samepix.kernels.lang.llvm import Module
from tests.support.cases import CORES, assert_matches_reference, random_case
from tests.support.isas import MAIN_ISAS
from tests.support.noise import noise
from tests.support.processes import finish, run_alone, start
from tests.support.soak import scaled

pytestmark = pytest.mark.run_once

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMEPIX_CACHE", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def is_built(key, code=b"code"):
    """Return whether the entry had to be built, and assert that its bytes are right."""
    builds = []
    assert disk_cache.cached(key, lambda: builds.append(key) or code) == code
    return bool(builds)


def entry_of(key, folder):
    before = set(folder.glob("*"))
    assert is_built(key)
    (path,) = set(folder.glob("*")) - before
    return path


def _count_compiles():
    compile, compiles = jit._compile, []
    jit._compile = lambda *arguments: compiles.append(1) or compile(*arguments)
    assert_matches_reference(sp.Pipeline(sp.Resize(9, **CORES["linear"])), noise(6, 5, 3), "cpu")
    print(len(compiles))


@pytest.mark.slow
def test_processes_that_start_at_once_fill_it_for_later_ones(folder):
    racers = [start(_count_compiles, PYTHONHASHSEED=seed) for seed in range(scaled(2, 16))]
    counts = [int(finish(racer)) for racer in racers]
    assert sum(counts) >= len(list(folder.iterdir())) >= 3
    assert int(run_alone(_count_compiles, PYTHONHASHSEED=99)) == 0


def _churn(seed, rounds):
    disk_cache.MAX_ENTRIES = 5
    for step in range(rounds):
        key = step * (seed + 1) % 11
        is_built(key, bytes([key]) * 20_000)


def test_processes_may_read_write_and_evict_at_once(folder):
    for churner in [start(_churn, seed, scaled(300, 20_000)) for seed in range(scaled(2, 6))]:
        finish(churner)
    assert 0 < len(list(folder.iterdir())) <= 5


DAMAGES = {
    "empty": lambda path, other: path.write_bytes(b""),
    "cut short": lambda path, other: path.write_bytes(path.read_bytes()[:-1]),
    "one bit": lambda path, other: path.write_bytes(path.read_bytes()[:-1] + b"d"),
    "zeros": lambda path, other: path.write_bytes(bytes(path.stat().st_size)),
    "another kernel": lambda path, other: path.write_bytes(other.read_bytes()),
    "huge": lambda path, other: os.truncate(path, 2 * disk_cache.MAX_BYTES),
    "deleted": lambda path, other: (path.unlink(), other.unlink(), path.parent.rmdir()),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_rebuilt_once(folder, damage):
    DAMAGES[damage](entry_of("ours", folder), entry_of("other", folder))
    assert [is_built("ours"), is_built("ours")] == [True, False]


@posix
def test_a_pipe_or_a_link_is_replaced_and_not_followed(folder, tmp_path):
    path = entry_of("ours", folder)
    elsewhere = path.rename(tmp_path / "elsewhere")
    written = elsewhere.stat().st_ino, elsewhere.stat().st_mtime_ns
    for plant in (os.mkfifo, lambda path: path.symlink_to(elsewhere)):
        plant(path)
        assert [is_built("ours"), is_built("ours")] == [True, False]
        path.unlink()
    assert (elsewhere.stat().st_ino, elsewhere.stat().st_mtime_ns) == written


def test_calls_work_without_a_writable_cache(folder):
    path = entry_of("ours", folder)
    path.unlink()
    path.mkdir()
    assert [is_built("ours"), is_built("ours")] == [True, True]
    assert list(folder.iterdir()) == [path]
    path.rmdir()
    folder.rmdir()
    folder.touch()
    assert is_built("ours")


@posix
def test_it_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        path = entry_of("ours", folder)
    finally:
        os.umask(before)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (folder, path)] == [0o700, 0o600]


@posix
@pytest.mark.parametrize("mode", [0o620, 0o602])
def test_an_entry_that_others_could_write_is_not_loaded(folder, mode):
    entry_of("ours", folder).chmod(mode)
    assert [is_built("ours"), is_built("ours")] == [True, False]


@posix
def test_another_users_entry_is_not_loaded(folder, monkeypatch):
    path = entry_of("ours", folder)
    if os.geteuid() == 0:
        os.chown(path, 54321, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert is_built("ours")


@pytest.mark.parametrize(("bound", "value"), [("MAX_ENTRIES", 3), ("MAX_BYTES", 3 * 36)])
def test_the_least_recently_used_entry_is_evicted_first(folder, monkeypatch, bound, value):
    paths = [entry_of(key, folder) for key in "abc"]
    draft, foreign = folder / f"{paths[0].name}.{'0' * 16}", folder / "notes.kernel"
    for age, path in enumerate([foreign, draft, *paths]):
        path.open("ab").close()
        os.utime(path, (age, age))
    monkeypatch.setattr(disk_cache, bound, value)
    assert not is_built("a")
    newest = entry_of("d", folder)
    assert set(folder.iterdir()) == {paths[0], paths[2], newest, foreign}


def test_another_version_of_any_module_has_other_entries(folder, tmp_path, monkeypatch):
    for version in ("one", "two"):
        (tmp_path / version / "devices").mkdir(parents=True)
        (tmp_path / version / "devices" / "driver.py").write_text(version)
        monkeypatch.setattr(disk_cache, "_PACKAGE", tmp_path / version)
        assert [is_built("ours"), is_built("ours")] == [True, False]
    monkeypatch.setattr(disk_cache, "_PACKAGE", tmp_path / "frozen")
    assert [is_built("ours"), is_built("ours")] == [True, True]


def test_a_key_says_all_that_shapes_the_code(monkeypatch):
    """Calls whose keys print alike generate the same code. No kernel is compiled or run."""
    idle = ctypes.CFUNCTYPE(None)(lambda: None)
    sources, repeats, compiled = {}, [], jit.compiled

    def record(key, isa, generate):
        module = Module()
        generate(module)
        assert " at 0x" not in repr(key)
        repeats.append(repr((key, isa)) in sources)
        assert sources.setdefault(repr((key, isa)), str(module)) == str(module), key
        if isinstance(key, KernelKey):
            return ctypes.cast(idle, ctypes.c_void_p).value
        return compiled(key, isa, generate)

    monkeypatch.setattr(jit, "compiled", record)
    # Later calls must not replay these tapes.
    monkeypatch.setattr(cpu, "_purpose_for", cpu._purpose_for.__wrapped__)
    for isa in map(ISAS.get, MAIN_ISAS):
        monkeypatch.setitem(sp.devices._opened, "cpu", cpu.CpuDevice(isa))
        for seed in range(scaled(12, 2000)):
            pipe, images = random_case(seed)
            pipe(images)
    assert any(repeats)
