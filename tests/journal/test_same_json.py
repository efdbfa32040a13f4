import json
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onceflow.journal import same_json

# The reference: a model in which each number is an exact fraction. Few values, so that near misses are common.
numbers = st.builds(
    lambda digits, power: digits * Fraction(10) ** power,
    st.sampled_from([0, 1, -1, 10, 15, 2**53, 2**53 + 1, 10**30 + 1]),
    st.sampled_from([0, 1, -1, 400, -400]),
)
texts = st.text('a1/"é😀\n', max_size=2)
models = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


def exact(model):
    if isinstance(model, dict):
        return {key: exact(item) for key, item in model.items()}
    return [exact(item) for item in model] if isinstance(model, list) else (type(model), model)


def spell(model, random):
    gap = random.choice(["", " ", "\r\n\t"])
    if isinstance(model, dict):
        members = [f"{spell(key, random)}{gap}:{spell(item, random)}" for key, item in model.items()]
        return "{" + ",".join(random.sample(members, len(members))) + gap + "}"
    if isinstance(model, list):
        return "[" + gap + ",".join(spell(item, random) for item in model) + "]"
    if isinstance(model, Fraction):
        power = random.choice([power for power in (-403, -400, -2, 0, 1) if (model / Fraction(10) ** power) % 1 == 0])
        places = random.randint(0, 3)
        whole, fraction = divmod(abs(int(model / Fraction(10) ** power)), 10**places)
        point = f".{fraction:0{places}}" if places else ""
        exponent = f"{random.choice('eE')}{power + places:+03}" if power + places else ""
        return f"{'-' if model < 0 else ''}{whole}{point}{exponent}"
    return json.dumps(model, ensure_ascii=random.random() < 0.5).replace("/", random.choice(["/", "\\/"]))


@settings(derandomize=True, max_examples=250, deadline=None, database=None)
@given(st.tuples(models, models) | st.tuples(numbers, numbers), st.randoms(use_true_random=False))
def test_it_agrees_with_the_exact_reference(pair, random):
    a, b = pair
    assert same_json(spell(a, random), spell(a, random).encode())
    assert same_json(spell(a, random), spell(b, random)) == (exact(a) == exact(b))


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("1", "10e-1", True),
        ("0", "-0.0e7", True),
        ("1", "true", False),
        ("1", '"1"', False),
        ("1", '["1", 0]', False),
        ("0.1", "0.10000000000000001", False),
        ("1" + "0" * 5000, "1e5000", True),
        ("10e" + "1" * 5000, "1e" + "1" * 4999 + "2", True),
        ("1e" + "1" * 5000, "1e" + "1" * 4999 + "2", False),
    ],
    ids=lambda part: str(part)[:12],
)
def test_numbers_are_exact_at_any_size(a, b, same):
    assert same_json(a, b) is same_json(b, a) is same


@pytest.mark.parametrize("text", [b'{"a":1,"a":1}', b'["\\ud83a"]', b'{"\\ud83a":1}', b'"\xff"', b"NaN", b"{", b""])
def test_an_ambiguous_text_equals_only_the_same_bytes(text):
    assert same_json(text, text)
    assert not same_json(text, text + b" ")
    assert not same_json(b'{"a":1}', text)
