"""Which files of a repository are listed."""

from gpufix.repository.tree import Tree


def test_a_link_is_followed_only_to_a_package_of_the_repository(tmp_path):
    for package in ("repo/src/lib", "repo/other", "outside"):
        (tmp_path / package).mkdir(parents=True)
        (tmp_path / package / "__init__.py").touch()
    repo = tmp_path / "repo"
    (repo / "mylib").symlink_to("src/lib")
    (repo / "far").symlink_to(tmp_path / "outside")
    (repo / "src/lib/again").symlink_to(".")
    (repo / "src/lib/there").symlink_to(repo / "other")
    (repo / "other/back").symlink_to(repo / "src/lib")
    found = {file.removesuffix("/__init__.py") for file in Tree(repo).code}
    assert found == {"mylib", "other", "other/back", "src/lib", "src/lib/there"}
