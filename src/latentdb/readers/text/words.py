"""The words in the name of a table or column."""

import re

OF_A_KEY = {"id", "key", "no", "nr", "num", "number", "code", "ref", "pk", "fk", "index", "uuid"}


def words(name: str) -> list[str]:
    """The words of `orderID`, `order_id` or `Order Id`, in lower case."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())


def singular(word: str) -> str:
    if word == "people":
        return "person"
    return re.sub(r"(?<=ss|us|ch|sh)es$|(?<=x)es$|(?<![su])s$", "", re.sub("ies$", "y", word))


def noun_of(name: str) -> str:
    """What a table or column is about: `users`, `user_id`, `u_userkey` and `user2` are user."""
    own = words(re.sub(r"\d+", "", name))
    own = [word for word in own if word not in OF_A_KEY and (len(word) > 1 or len(own) == 1)]
    return singular(re.sub("(?<=...)(id|key)$", "", "".join(own)))
