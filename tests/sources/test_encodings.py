"""Text is read right or refused, with the option that names its encoding."""

import pytest

from runmeter_schemas.arrival import Arrival
from runmeter_sources.raw import translate
from tests.sources.support import Collected, hop_text, job_log, json_lines, lines, log

WESTERN = {
    "iso-8859-15": [
        "coût 5 €",
        "Il file non è valido",
        "Größe: äöüß",
        "São João",
        "¿Qué?",
        "25 °C",
        "çà et là",
    ],
    "cp1252": ["l\u2019été, 6 €", "“déjà vu” \u2013 fin…", "Þú ert hér", "ACME™"],
}
OTHERS = {
    "cp1251": "Ошибка загрузки клиентов из базы",
    "koi8-r": "Файл не найден",
    "cp866": "Ошибка загрузки",
    "cp1253": "Σφάλμα σύνδεσης",
    "cp1255": "שגיאה בטעינה",
    "shift_jis": "ファイルが見つかりません",
    "gbk": "加载客户失败",
    "euc-kr": "파일을 찾을 수 없습니다",
    "cp1250": "Błąd połączenia",
    "iso-8859-2": "Chyba při načítání",
    "cp1254": "Ba\u011flant\u0131 hatas\u0131",
    "cp850": "Größe überschritten",
}


def read(path, content, **options):
    path.write_bytes(content)
    session = Collected(path, **options)
    said = [event.message for one in session.messages for event in one.events if event.kind == "log"]
    return said, session.refusals


@pytest.mark.parametrize("encoding", WESTERN)
def test_western_text_needs_no_option(tmp_path, encoding):
    said = WESTERN[encoding]
    assert read(tmp_path / "input", lines(*map(log, said)).encode(encoding)) == (said, [])


@pytest.mark.parametrize("encoding", OTHERS)
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    said = ["first", OTHERS[encoding], "last"]
    content = lines(*map(log, said)).encode(encoding)
    stored, (refusal,) = read(tmp_path / "input", content)
    assert (stored, refusal.origin[-6:], "--encoding" in refusal.reason) == (
        ["first", "last"],
        "line 2",
        True,
    )
    assert OTHERS[encoding] in refusal.payload.decode(encoding)
    assert read(tmp_path / "input", content, encoding=encoding) == (said, [])


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("talend", lines(log("WORD"))),
        ("redcap", json_lines(job_log({"rows": [{"name": "WORD"}]}))),
        ("hop", hop_text((0, "orders - WORD"))),
    ],
)
def test_the_same_holds_over_http_and_kafka(source, text):
    payload = text.replace("WORD", OTHERS["cp1251"]).encode("cp1251")
    items = translate(source, payload, Arrival("request", "", 0, "UTC"))
    assert ["--encoding" in item.reason for item in items if hasattr(item, "reason")] == [True]


def test_a_wrong_encoding_that_is_named_garbles_nothing(tmp_path):
    stored, refusals = read(tmp_path / "input", lines(log("coût")).encode("latin-1"), encoding="utf-8")
    assert (stored, len(refusals)) == ([], 1)
