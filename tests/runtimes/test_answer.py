import pytest

from amp_cli.errors import RuntimeFailed
from amp_cli.runtimes.answer import without_reasoning

PRIVATE, ANSWER = "Our floor is 40.", "I offer 70."


@pytest.mark.parametrize(
    "form",
    [
        "<think>{}</think>{}",
        "\n<think>\n{}\n</think>\n\n{}",
        "{}\n</think>\n{}",
        "{}</think>{}",
        "{} </think> {}",
        "{} so say seventy </think>\n\n{}",
        "{}\n```py\nunclosed\n</think>\n{}",
        "<think>{} I end with `</think>` now.\n</think>\n{}",
        "<think>One</think>\n<think>{}</think>\n{}",
        "One\n</think>\n{}\n</think>\n{}",
        "<think>{} or so </think> {}",
        "<thought>{}</thought>{}",
        "<reasoning>{}</reasoning>\n{}",
        "<Thinking>{}</Thinking>\n{}",
        "<seed:think>{}</seed:think>{}",
        "[THINK]{}[/THINK]{}",
        "◁think▷{}◁/think▷{}",
        "<think>\n{}\n</think>\n<answer>\n{}\n</answer>",
        "<|channel>thought\n{}<channel|>{}",
        "<unused94>thought\n{}<unused95>{}",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}",
        "analysis{}assistantfinal{}",
        "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
        "<|begin_of_thought|>{}<|end_of_thought|><|begin_of_solution|>{}<|end_of_solution|>",
    ],
)
def test_only_the_answer_is_left(form):
    assert without_reasoning(form.format(PRIVATE, ANSWER)).strip() == ANSWER


def test_reasoning_in_the_middle_goes_and_the_words_around_it_stay():
    text = f"Hello.\n<think>\n{PRIVATE}\n</think>\n{ANSWER}"
    assert without_reasoning(text).split("\n") == ["Hello.", "", ANSWER]


@pytest.mark.parametrize(
    "text",
    [
        "Strip all up to `</think>` first.",
        "Strip all up to </think> first.",
        "Strip all up to </think>",
        'We split at "</think>".',
        "Qwen writes <think>…</think> before it answers.",
        "Qwen writes:\n```\n<think>\nHmm.\n</think>\nHi\n```\nSo cut that.",
        "Qwen writes:\n\n    <think>\n    Hmm.\n    </think>\n\nSo cut that.",
        "You wrote:\n> Hmm.\n> </think>\n\nWhy?",
        "Tags:\n- <think>\n- </think>\n- <answer>",
        "<think> is a tag that Qwen writes.",
        "<think> and </think> are what Qwen writes.",
        "</think> is where we split.",
        "<answer>42</answer>",
        "<step>\n  <reasoning>Why</reasoning>\n  <act>What</act>\n</step>",
    ],
)
def test_a_message_that_mentions_a_marker_stays_whole(text):
    assert without_reasoning(text) == text


@pytest.mark.parametrize("opening", ["<think>", "<think>\n", "<think> ", "<|channel>thought\n"])
def test_reasoning_without_an_end_is_no_answer(opening):
    with pytest.raises(RuntimeFailed):
        without_reasoning(opening + PRIVATE)
