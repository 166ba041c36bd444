"""Which files a runtime may read, and the secrets of one that it is shown."""

from pathlib import Path

import pytest

from amp_cli.secrets import Readable, file_secrets


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def allowed(root, *names):
    readable = Readable(root)
    return [name for name in names if readable.allows(Path(name))]


def test_well_known_key_files_are_unreadable(workdir):
    private = ["credentials.json", "infra/terraform.tfstate.backup", ".kube/config", ".pgpass"]
    private += ["id_rsa", "keys/ID_ED25519", "tls/site.pem", "prod.tfvars", ".env.", "a/.env.local"]
    public = ["id_rsa.pub", "src/credentials.py", "secrets/README.md", "keyboard.json", "."]
    assert allowed(workdir, *private, "../outside", *public) == public


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_git_ignores_is_unreadable(workdir, encoding):
    rules = "*.log\r\n!keep.log\r\n/top.txt\r\nbad\\\r\nout/\r\n!out/a.txt\r\n".encode(encoding)
    lay_out(workdir, {".gitignore": rules, "out/a.txt": "", "src/.gitignore": "!b.log\nmine.py"})
    ignored = ["a.log", "A.LOG", "src/a.log", "top.txt", "out", "out/a.txt", "src/mine.py"]
    kept = ["keep.log", "src/top.txt", "src/b.log", "mine.py"]
    assert allowed(workdir, *ignored, *kept) == kept


def test_the_repositorys_and_the_users_rules_count_in_a_subfolder(workdir):
    lay_out(workdir, {".git/info/exclude": "b.txt", ".gitignore": "app/a.txt", "app/d.txt": ""})
    lay_out(Path.home(), {".config/git/ignore": "c.txt"})
    assert allowed(workdir / "app", "a.txt", "b.txt", "c.txt", "d.txt") == ["d.txt"]


def test_a_workdir_that_is_itself_ignored_is_readable(workdir):
    lay_out(workdir, {".git/HEAD": "", ".gitignore": "*", "app/a.txt": ""})
    assert allowed(workdir / "app", "a.txt") == ["a.txt"]


def test_a_link_is_judged_at_both_ends(workdir):
    lay_out(workdir, {".gitignore": "local.cfg", "local.cfg": "", "a.txt": "", "../b.txt": ""})
    for name, target in {"1": "local.cfg", "2": "../b.txt", "3": "a.txt", "4.pem": "a.txt"}.items():
        (workdir / name).symlink_to(target)
    assert allowed(workdir, "1", "2", "3", "4.pem") == ["3"]


@pytest.mark.parametrize(
    ("name", "text", "secrets"),
    [
        (".env.production", "PORT=80\nexport DB_PASSWORD='Tr0ub4dor' # ours", ["Tr0ub4dor"]),
        ("config/app.yml", "db:\n  host: db1\n  password: Tr0ub4dor\n", ["Tr0ub4dor"]),
        ("credentials.json", '{"user": "app", "password": "correct horse"}', ["correct horse"]),
        ("notes.md", "Use redis://:" + "Tr0ub4dor@db. The key: simplicity", ["Tr0ub4dor"]),
        ("api.yaml", "password:\n  type: string\ntoken: The caller's token\nkey: string", []),
    ],
)
def test_the_secrets_of_a_context_file(name, text, secrets):
    assert sorted(set(file_secrets(name, text).values())) == secrets
