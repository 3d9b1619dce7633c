import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpufix.errors import InputError, OutsideError
from gpufix.system.textfiles import SIZE_LIMIT, decode_text, read_text, write_atomically


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_unicode_files_read_alike(tmp_path, encoding, newline):
    text = "torch==2.4.1\nnumpy<2\ntorchvision\n"
    (tmp_path / "r.txt").write_bytes(text.replace("\n", newline).encode(encoding))
    assert read_text(tmp_path / "r.txt") == text


@pytest.mark.parametrize(
    ("comment", "encoding"),
    [("café", "cp1252"), ("für é", "latin-1"), ("深度学习框架", "gbk"), ("зависимости", "cp1251")],
)
@pytest.mark.parametrize("padding", ["", " "])
def test_a_legacy_comment_leaves_the_requirements_whole(comment, encoding, padding):
    data = f"# {padding}{comment}\ntorch==2.4.1\nnumpy\n".encode(encoding)
    assert decode_text(data, where="r.txt").split("\n")[1:] == ["torch==2.4.1", "numpy", ""]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_utf8_is_never_guessed_at(text):
    assert decode_text(text.encode(), where="r.txt") == text


@pytest.mark.parametrize(
    ("data", "problem"),
    [(None, "No such file"), (bytes(range(256)) * 9, "not a text"), (SIZE_LIMIT + 1, "32 MiB")],
    ids=["missing", "binary", "huge"],
)
def test_bad_files_are_refused_by_name(tmp_path, data, problem):
    if data:
        (tmp_path / "r.txt").write_bytes(bytes(data))
    with pytest.raises(InputError, match=rf"r\.txt: .*{problem}"):
        read_text(tmp_path / "r.txt")


def test_writing_keeps_links_and_modes(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o640)
    link.symlink_to(real)
    write_atomically(link, "é\n")
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == ("é\n".encode(), 0o640)
    assert link.is_symlink()
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_only_a_file_is_replaced(tmp_path):
    with pytest.raises(OutsideError, match="folder or a device"):
        write_atomically(tmp_path, "text")
