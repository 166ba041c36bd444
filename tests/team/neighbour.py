"""Another owner's listener, in its own folder, which the team knows as the contact `grace`."""

from contextlib import ExitStack, closing
from threading import Thread

import amp_cli
from amp_cli.listen import contacts
from amp_cli.workdir.contacts import ContactBook


class Neighbour(ExitStack):
    """Set `script` to change the answer. `asked` has each message that was answered."""

    def __init__(self, workdir):
        super().__init__()
        self.folder, self._workdir, self.asked = workdir / "grace", workdir, []
        self.script = lambda turn: "Port 8443."
        self.folder.mkdir()
        with closing(ContactBook(workdir)) as book:
            book.add("grace", contacts.invite(self.folder, "ada"))

    def listen(self):
        listener = self.enter_context(amp_cli.Listener(self._answer, workdir=self.folder))
        thread = Thread(target=listener.run)
        thread.start()
        self.callback(thread.join)
        self.callback(listener.stop)
        return self

    def _answer(self, turn):
        self.asked.append(turn.messages[-1])
        return self.script(turn)

    def calls(self):
        """Return the status of each chat that the team has opened."""
        return [chat["status"] for chat in amp_cli.chats(workdir=self._workdir)]
