import ast
import copy
import pickle
import re
from pathlib import Path

import pytest

import bestsubset as bs
from bestsubset.cli.commands import command as whole_command
from bestsubset.errors import InputError, Message, in_flags

PACKAGE = Path(bs.__file__).parent
FLAGS = {
    name
    for subcommand in whole_command.commands.values()
    for flag in subcommand.params
    for name in (*flag.opts, *flag.secondary_opts)
}


def calls(pattern):
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            named = isinstance(node, ast.Call) and re.fullmatch(pattern, ast.unparse(node.func))
            if named and node.args:
                yield f"{path.relative_to(PACKAGE)}:{node.lineno}", node


def text_of(node):
    """With {} for all that is known only when the code runs."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(map(text_of, parts))
        case ast.BinOp(left, ast.Add(), right):
            return text_of(left) + text_of(right)
        case ast.Call(ast.Name("Message"), [template, *_]):
            return text_of(template)
    return "{}"


@pytest.fixture(scope="module")
def messages():
    found = calls(r"(Input|Infeasible|Solver)Error|Refused|Undecided|.*notes\.append")
    return {place: text_of(call.args[0]) for place, call in found}


@pytest.mark.slow
def test_messages_are_sentences(messages):
    python_only = "held_out|measure|statsmodels"
    sentence = re.compile(rf"(?=[A-Z`{{]|({python_only}) ).*[.?}}]", re.DOTALL)
    assert len(messages) > 150
    assert {place: text for place, text in messages.items() if not sentence.fullmatch(text)} == {}


def test_keywords_are_marked_and_flags_are_left_to_the_command(messages):
    names = [flag[2:].replace("-", "_") for flag in FLAGS if "-" in flag[2:]]
    unmarked = re.compile(rf"\b({'|'.join(names)})\b(?!\()|--[a-z]|\b(solver|criterion)=")
    assert not [
        place
        for place, text in messages.items()
        if not place.startswith("cli") and unmarked.search(re.sub("`.*?`", "", text))
    ]


@pytest.mark.slow
def test_backticks_stand_only_in_templates():
    plain = {place: call.args for place, call in calls(r"\w+Error|Unreadable|.*notes\.append")}
    assert not [
        place
        for place, (text, *values) in plain.items()
        if "`" in text_of(text) and not values and "Message(" not in ast.unparse(text)
    ]


@pytest.mark.slow
def test_every_keyword_in_a_message_is_a_flag():
    found = calls(r"Message|\w+Error|Unreadable")
    templates = [text_of(call.args[0]) for place, call in found if "errors.py" not in place]
    mentions = {mention for text in templates for mention in re.findall("`.*?`", text)}
    shown = {in_flags(Message(mention, 0)).removeprefix("bestsubset ") for mention in mentions}
    assert len(shown) > 40
    assert {words.split()[0] for words in shown} <= {*FLAGS, *whole_command.commands}


@pytest.mark.parametrize(
    ("message", "python", "shown"),
    [
        (Message("Use `solver={!r}`.", "scip"), "Use solver='scip'.", "Use --solver scip."),
        (Message("`max_size` is {:,}.", 1000), "max_size is 1,000.", "--max-size is 1,000."),
        (Message("`header=False`"), "ReadOptions(header=False)", "--no-header"),
        (Message("`na=''`"), "ReadOptions(na='')", "--na ''"),
        ("a " + Message("`nbest`") + " `cv`", "a nbest `cv`", "a --nbest `cv`"),
        (Message("No {}.", "`nbest` {0}"), "No `nbest` {0}.", "No `nbest` {0}."),
    ],
)
def test_keywords_change_and_the_users_text_does_not(message, python, shown):
    for same in (message, copy.deepcopy(message), pickle.loads(pickle.dumps(message))):
        assert (same, in_flags(same)) == (python, shown)
    error = pickle.loads(pickle.dumps(InputError(message)))
    assert (str(error), in_flags(error)) == (python, shown)


def test_notes_name_flags_and_json_names_keywords(command):
    ending = command("select flats.csv -y rent --max-size 30 --json")
    assert "--max-size is 30" in ending.err
    assert ending.record["notes"][0].startswith("max_size is 30")
