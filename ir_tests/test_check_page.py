"""The page that `nvsync check --html` writes."""

from dataclasses import replace
from html.parser import HTMLParser

import nvsync
from ir_tests.test_check_command import PTX
from nvsync.checker.timeline import MAX_EVENTS

MARKUP = "</title></pre><script>alert(1)</script>&amp;$kernel'"
STUCK = f"""
.version 8.0
.target sm_90
.address_size 64
.file 1 "{MARKUP}.py"
.entry k() .reqntid 96 {{
    .reg .pred p; .reg .b32 t;
    mov.u32 t, %tid.x; setp.ge.u32 p, t, 64;
    .loc 1 5 0
    bar.sync 0;
    @p ret;
    .loc 1 9 0
    bar.sync 1, 96;
    ret;
}}
"""


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(report.to_html())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, tag, name=None):
        return [a for t, a in self.tags if t == tag and name in (None, *a.get("class", "").split())]


def test_a_deadlock_shows_who_is_never_released():
    report = nvsync.check(STUCK, timeline=True)
    page, (finding,) = Page(report), report.findings
    for text in ("k: failed", finding.message, finding.cure, "warp 2", "barrier 1, phase 0"):
        assert text in page.text
    rows = set()
    for bar in page.all("rect", "stuck"):
        top, height = int(bar["y"]), int(bar["height"])
        rows.update(range(top // 20, (top + height) // 20 + 1))
    assert rows == {0, 1, 4}  # two warps, and the second barrier
    assert {link["href"] for link in page.all("a")} == {"#finding-1"}
    assert [article["id"] for article in page.all("article")] == ["finding-1"]


def test_the_users_text_stays_text_and_nothing_is_loaded():
    page = Page(nvsync.check(STUCK, timeline=True))
    assert f"{MARKUP}.py:9" in page.text
    assert page.all("script") == [{}]
    addresses = {a[key] for _, a in page.tags for key in ("src", "href") if key in a}
    assert addresses == {"data:,", "#finding-1"}
    assert "url(" not in page.text


def test_without_a_timeline_the_page_says_how_to_get_one():
    page = Page(nvsync.check(PTX, kernel="leave"))
    assert "timeline=True" in page.text
    assert page.all("svg") == []
    assert len(page.all("article", "warning")) == 1


def test_a_timeline_that_was_cut_short_says_so():
    report = nvsync.check(STUCK, timeline=True)
    assert "Only the first" not in report.to_html()
    full = replace(report, timeline=report.timeline[:1] * MAX_EVENTS)
    assert "Only the first 20,000 events" in full.to_html()
