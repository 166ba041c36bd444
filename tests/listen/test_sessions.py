import amp_cli
from tests.runtimes.conftest import stand_in, until  # noqa: F401


def test_the_next_call_finds_a_cli_running_that_knows_nothing(office, stand_in):  # noqa: F811
    cli = stand_in("gemini", "First.", "Second.")
    office.listen(None, settings=amp_cli.Settings(runtime="gemini"))
    for number, name in enumerate(("ann", "bob"), 1):
        link = office.invite(name)
        with amp_cli.start("Talk.", to=link, workdir=office.root / name) as chat:
            chat.send(f"This is {name}.")
            assert chat.wait().body == ("First." if name == "ann" else "Second.")
            chat.close()
        until(lambda n=number: str(cli.log()).count("session/new") == n + 1)
    assert len(cli.runs) == 1
