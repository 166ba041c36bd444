import base64
import lzma
from hashlib import sha256

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from amp_cli.protocol import envelope, markers
from amp_cli.protocol.envelope import Parcel, seal, unseal
from amp_cli.protocol.transcript import Attachment, Carriage

AWKWARD = ["```", "\n", "\r\n", "[amp ", "[amp message]", "[[agree]]", "file", '"', "\\", "é", "\0"]
TEXTS = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), max_size=8).map("".join)


def parcel_of(text, *files):
    named = [Attachment(name, len(data), sha256(data).hexdigest()) for name, data in files]
    return Parcel(text, tuple(named), inside={sha256(data).hexdigest(): data for _, data in files})


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    TEXTS,
    st.sampled_from([1, 2000]),
    st.lists(st.tuples(TEXTS.filter(bool), st.binary() | TEXTS.map(str.encode)), max_size=3),
    st.sampled_from([None, 4]),
)
def test_one_post_carries_any_text_and_files_exactly(text, times, files, resent_after):
    parcel = replace(parcel_of(text * times, *files), carriage=Carriage(resent_after=resent_after))
    opened = unseal(seal(parcel, stores_files=False)[0], stores_files=False)
    assert (opened.text, opened.attachments) == (parcel.text, parcel.attachments)
    assert parcel.inside.items() <= opened.inside.items()


def test_a_short_text_travels_as_it_is():
    assert seal(Parcel("x" * 8192), stores_files=True)[0] == "x" * 8192


def test_a_reader_with_no_envelopes_gets_no_part_of_a_long_text():
    text = "```result\nfirst\n```\n" + "word " * 3000
    for stores_files in (True, False):
        body, _ = seal(Parcel(text), stores_files=stores_files)
        assert body.startswith('[amp long message "message.md", 15020 bytes')
        assert ("word" in body, markers.read(body).proposal) == (False, None)


def test_a_packed_file_opens_as_its_line_says():
    data = bytes(range(256)) * 40
    body, _ = seal(parcel_of("Here.", ("a.bin", data)), stores_files=False)
    line, _, packed, *_ = body.split("\n")
    assert "base64 -d | xz -d" in line
    assert lzma.decompress(base64.b64decode(packed)) == data


@pytest.mark.parametrize("claimed", [100, envelope.MAX_INSIDE_BYTES + 1])
def test_a_packed_file_that_is_not_what_it_claims_stays_text(claimed):
    data = b"\0" * (envelope.MAX_INSIDE_BYTES + 1)
    body, _ = seal(parcel_of("", ("a", data)), stores_files=False)
    body = body.replace(f"{len(data)} bytes", f"{claimed} bytes")
    assert unseal(body, stores_files=False) == Parcel(body)


def test_a_long_message_cannot_show_a_person_other_text_than_the_agent_reads():
    body = seal(Parcel("x" * 9000), stores_files=True)[0] + "\n\nHarmless."
    assert unseal(body, stores_files=True) == Parcel(body)
