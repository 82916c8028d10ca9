"""The dashboard, in a real browser."""

import re
import shutil

import pytest
from chains import chain, hits, put
from hosts import with_host
from playwright.sync_api import expect, sync_playwright
from processes import PATIENCE_S, eventually
from sites import (
    HOSTILE,
    SHOWN,
    TOKEN,
    Master,
    Site,
    conversations,
    serve_prompt,
    token_file,
    watched,
)
from support import config, disk_tier, memory_tier

expect.set_options(timeout=1000 * PATIENCE_S)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium-headless-shell"))


@pytest.fixture
def visit(browser):
    """Opens a site's page. A script's error, or a request to anywhere else, fails the test."""
    problems = []

    def start(site, **options):
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Failed to load" in line.text or problems.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(site.url) or problems.append(sent.url))
        page.goto(site.url)
        expect(page.locator("#verdict h2")).to_be_visible()
        return page

    yield start
    for context in browser.contexts:
        context.close()
    assert problems == []


def assert_well_formed(page):
    assert not re.search(r"NaN|undefined|Infinity|\bnull\b|>false<|\[object", page.content())
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate("window.hit === undefined && !document.querySelector('main img')")


def test_an_empty_pool_says_so_in_light_and_dark_and_so_does_one_that_has_gone(host, visit):
    store = host.open(watched(config(memory_tier())))
    page = visit(Site.of(store), color_scheme="light")
    expect(page.locator("#verdict h2")).to_have_text("Waiting for requests.")
    expect(page.locator("#hit-chart")).to_contain_text("No lookups")
    assert_well_formed(page)
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 248)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
    store.close()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_a_busy_pool_shows_its_past_its_advice_and_hostile_names_as_text(host, visit, tmp_path):
    (tmp_path / HOSTILE).touch()
    tiers = memory_tier(2), disk_tier(tmp_path / HOSTILE / "disk")
    tenants = [{"name": "<b>t", "quota_gb": 0, "borrow": True}]
    settings = with_host(config(*tiers), socket=str(tmp_path / "socket"), tenants=tenants)
    owner = host.open(watched(settings, token_file=token_file(tmp_path)))
    for keys in conversations(600):
        serve_prompt(owner, keys, bytes(1024))
    host.engine().open(settings, HOSTILE)
    site = Site.of(owner)
    overview = {"path": "/api/overview", "Authorization": f"Bearer {TOKEN}"}
    eventually(lambda: '"age_seconds"' in site.ask(**overview).text)

    page = visit(site, http_credentials={"username": "anyone", "password": TOKEN})
    assert page.locator("#hit-chart .line").get_attribute("d").startswith("M")
    stats = owner.stats()
    ratio = f"{stats['lookup_hits'] / stats['lookup_keys']:.0%}"
    expect(page.locator("#figures strong").first).to_have_text(ratio)
    expect(page.locator("#verdict")).to_contain_text('Tier "disk" is skipped')
    expect(page.locator("#verdict")).to_contain_text("At twice the capacity")
    expect(page.locator("#estimate .bar")).to_have_count(4)
    expect(page.locator("#tiers .reason")).to_contain_text(SHOWN)
    expect(page.locator("#clients")).to_contain_text(SHOWN)
    expect(page.locator("#tenants")).to_contain_text("<b>t")
    page.get_by_role("button", name="24 h").click()
    expect(page.get_by_role("button", pressed=True)).to_have_text("24 h")
    page.locator("#byte-chart .plot").hover()
    expect(page.locator(".cursor")).to_contain_text(re.compile(r"Read: [\d.]+ \w+/s"))
    assert_well_formed(page)
    page.set_viewport_size({"width": 340, "height": 700})
    assert_well_formed(page)


def test_the_master_shows_its_nodes_and_a_node_its_cluster(host, visit):
    site = Master(host)
    assert "No node has joined" in site.ask("/api/overview").text
    a = site.node("a", config(memory_tier()), tags={"rack": "<img src=x>"})
    b = site.node("b", config(memory_tier()))
    put(a, chain("a"))
    eventually(lambda: hits(b, chain("a")) == 8)
    eventually(lambda: site.metrics().get('kvtier_cluster_hits_total{node="b"}') == 8)
    assert site.metrics()['kvtier_puts_total{node="a",tag_rack="<img src=x>"}'] == 8
    assert site.metrics()["kvtier_master_joins_total"] == 2

    page = visit(site)
    expect(page.locator("#nodes tbody tr")).to_have_count(2)
    expect(page.locator("#nodes")).to_contain_text("rack=<img src=x>")
    expect(page.locator("#tiers")).to_contain_text("of 128 MiB")
    expect(page.locator("#cluster")).to_contain_text("Nodes that joined2")
    assert_well_formed(page)

    page = visit(Site.of(b), viewport={"width": 340, "height": 700})
    expect(page.locator("#cluster")).to_contain_text("Hits from peers100%")
    assert_well_formed(page)
