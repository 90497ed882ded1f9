"""The month names that `journalctl` and `dmesg -T` print in the user's language."""

import functools
import re

#: The abbreviations of glibc's locales, from January to December, without a final dot.
_NAMES_BY_LANGUAGE = {
    "English": "jan feb mar apr may jun jul aug sep oct nov dec",
    "Croatian": "sij velj ožu tra svi lip srp kol ruj lis stu pro",
    "Czech": "led úno bře dub kvě čen čec srp zář říj lis pro",
    "Danish and Swedish": "jan feb mar apr maj jun jul aug sep okt nov dec",
    "Dutch": "jan feb mrt apr mei jun jul aug sep okt nov dec",
    "Finnish": "tammi helmi maalis huhti touko kesä heinä elo syys loka marras joulu",
    "French": "janv févr mars avril mai juin juil août sept oct nov déc",
    "German": "jan feb mär apr mai jun jul aug sep okt nov dez",
    "German in Austria": "jän feb mär apr mai jun jul aug sep okt nov dez",
    "Hungarian": "jan febr márc ápr máj jún júl aug szept okt nov dec",
    "Italian": "gen feb mar apr mag giu lug ago set ott nov dic",
    "Norwegian": "jan feb mars april mai juni juli aug sep okt nov des",
    "Polish": "sty lut mar kwi maj cze lip sie wrz paź lis gru",
    "Portuguese": "jan fev mar abr mai jun jul ago set out nov dez",
    "Russian": "янв фев мар апр мая июн июл авг сен окт ноя дек",
    "Spanish": "ene feb mar abr may jun jul ago sep oct nov dic",
    "Turkish": "oca şub mar nis may haz tem ağu eyl eki kas ara",
}
#: Chinese, Japanese and Korean write the month's number.
_NUMBERED = re.compile(r"([0-9]{1,2})[月월]")


def _numbers_by_name() -> dict[str, int | None]:
    numbers: dict[str, int | None] = {}
    for names in _NAMES_BY_LANGUAGE.values():
        for number, name in enumerate(names.split(), 1):
            numbers[name] = number if numbers.get(name, number) == number else None
    return numbers


_NUMBERS = _numbers_by_name()


@functools.lru_cache(maxsize=64)
def month_number(name: str) -> int | None:
    """Return the number of a month. It is None if the name is unknown, or means different months in two languages."""
    if numbered := _NUMBERED.fullmatch(name):
        return int(numbered[1])
    return _NUMBERS.get(name.lower().removesuffix("."))
