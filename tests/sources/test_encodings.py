"""Text is read right or refused, with the option that names its encoding."""

import gzip
import io

import pytest

from runmeter_schemas.arrival import Arrival
from runmeter_sources.importing import files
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
    "mac-roman": "Échec de la connexion à la base",
    "cp850": "Größe überschritten",
}


def read(path, content, **options):
    path.write_bytes(content)
    return said_in(Collected(path, **options))


def said_in(session):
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


@pytest.mark.parametrize(("encoding", "word"), [(name, word) for name in WESTERN for word in WESTERN[name]])
def test_so_does_a_file_of_one_western_row(tmp_path, encoding, word):
    assert read(tmp_path / "input", lines(log(word)).encode(encoding)) == ([word], [])


LATE = {"utf-8": "ログ", "iso-8859-15": "le cœur, 5 €", "cp1252": "l\u2019œuvre, ½ à 6 €"}


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", LATE)
def test_the_bytes_that_tell_may_come_late(tmp_path, monkeypatch, encoding, packed):
    monkeypatch.setattr(files, "CHUNK_BYTES", 500)
    said = [*["plain"] * 50, "Fichier non trouvé", *["plain"] * 50, LATE[encoding]]
    assert read(tmp_path / "input", packed(lines(*map(log, said)).encode(encoding))) == (said, [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", *WESTERN])
def test_a_pipe_may_bring_a_byte_at_a_time_and_its_first_euro_sign_late(monkeypatch, encoding):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    monkeypatch.setattr(files, "CHUNK_BYTES", 1)
    said, session = ["plain", "Fichier non trouvé", "5 €"], Collected()
    content = b"".join(lines(log(message)).encode(encoding) for message in said)
    files.read_stream(session, "pipe", io.BufferedReader(Pipe(content)))
    assert said_in(session) == (said, [])


@pytest.mark.parametrize(("usual", "odd"), [("utf-8", "iso-8859-15"), ("cp1252", "utf-8")])
@pytest.mark.parametrize("position", [0, 2])
def test_a_row_in_another_encoding_than_its_file_costs_that_row(tmp_path, usual, odd, position):
    said = ["coût 4 €", "Données chargées"]
    content = [lines(log(message)).encode(usual) for message in said]
    content.insert(position, lines(log("Échec à la fin")).encode(odd))
    stored, (letter,) = read(tmp_path / "input", b"".join(content))
    assert (stored, letter.origin[-1], "--encoding" in letter.reason) == (said, str(position + 1), True)
