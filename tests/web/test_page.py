import os
import re
import shutil

import numpy as np
import pytest
import skimage.data
from playwright.sync_api import expect, sync_playwright

import texstore
from tests.archives import make_archive, make_beach, save
from texstore.models import load_starter

MARKUP = '<img src=x onerror=alert(1)> & "50%": #1?'
PATIENCE = 60_000


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Open the page. A script error, an outside request or a refusal that was not foreseen fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 900}, reduced_motion="reduce")
    faults = []

    def visit(client, route="", refusals=()):
        page, url = context.new_page(), f"{client.base_url}/"

        def note_message(message):
            if message.type in ("error", "warning") and not any(
                f"status of {n}" in message.text for n in refusals
            ):
                faults.append(message.text)

        page.on("console", note_message)
        page.on("pageerror", faults.append)
        page.on(
            "request",
            lambda asked: asked.url.removeprefix("blob:").startswith(url) or faults.append(asked.url),
        )
        if token := client.headers.get("Authorization", "").removeprefix("Bearer "):
            page.add_init_script(f"localStorage.setItem('texstore-token', '{token}')")
        page.goto(url + route)
        return page

    yield visit
    context.close()
    assert faults == []


def names_on_cards(page):
    return page.locator(".cards .naming bdi")


def point_on_photo(page, across, down):
    expect(page.locator(".stage .loaded")).to_be_visible()
    box = page.locator(".stage").bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def drag(page, start, end):
    page.mouse.move(*point_on_photo(page, *start))
    page.mouse.down()
    page.mouse.move(*point_on_photo(page, *end), steps=3)
    page.mouse.up()


def tab_to(page, selector):
    page.wait_for_selector(selector)
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab never reaches {selector}")


def test_browse_open_search_and_go_back(visit, client, seaside):
    opened = texstore.open(seaside)
    page = visit(client)
    expect(page.locator(".wall .loaded")).to_have_count(8)
    page.get_by_role("link", name=re.compile("^sea")).click()
    page.get_by_role("link", name="And sky").click()
    page.get_by_label("How much sky").select_option("30")
    expect(page.locator("h1")).to_have_text("sea and sky")
    expect(page.locator(".wall li")).to_have_count(opened.find_photos(["sea", "sky:30%"]).total)

    page.get_by_role("link", name="All photos").click()
    expect(page.locator("h1")).to_have_text("All photos")
    page.get_by_role("link", name="beach-1.jpg").click()
    expect(page.locator(".tags bdi")).to_have_count(3)
    page.mouse.click(*point_on_photo(page, 0.5, 0.9))
    sand = opened.features(images=opened.image_of("beach-1.jpg"))["region"][2]
    expect(page).to_have_url(re.compile(f"region={sand}$"))
    expect(page.locator(".cards .file")).to_have_text(
        [os.path.basename(hit.path) for hit in opened.search(region=int(sand), k=24)]
    )

    page.get_by_role("radio", name="Concept").check()
    expect(page).to_have_url(re.compile("by=concept"))
    expect(page.locator(".similar")).to_have_attribute("aria-busy", "false")
    page.get_by_role("button", name="Filters").click()
    page.get_by_label("Folder").fill("plain")
    page.keyboard.press("Enter")
    wanted = [
        os.path.basename(hit.path)
        for hit in opened.search(region=int(sand), by="concept", under="plain", k=24)
    ]
    expect(page.locator(".cards .file")).to_have_text(wanted)
    linked = visit(client, page.url[page.url.index("#") :])
    expect(linked.locator(".cards .file")).to_have_text(wanted)
    linked.close()

    page.go_back()
    page.go_back()
    drag(page, (0.1, 0.05), (0.9, 0.25))
    expect(page).to_have_url(re.compile("box=16%2C6%2C128%2C26"))
    expect(names_on_cards(page).first).to_have_text("sky")
    page.go_back()
    expect(names_on_cards(page).first).to_have_text("sand")
    page.go_back()
    page.go_back()
    expect(page.get_by_role("link", name="beach-1.jpg")).to_be_focused()


def test_search_by_a_chosen_or_dropped_photo(visit, client, tmp_path):
    page = visit(client, refusals=[422])
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Search by photo").click()
    chooser.value.set_files(save(make_beach(40)[0], tmp_path / "scan.tif"))
    expect(page.locator("h1")).to_have_text("scan.tif")
    for top, concept in ((0.78, "sand"), (0.02, "sky")):
        drag(page, (0.02, top), (0.98, top + 0.21))
        expect(names_on_cards(page).first).to_have_text(concept)

    files = page.evaluate_handle(
        "() => { const data = new DataTransfer(); data.items.add(new File(['text'], 'a.jpg')); return data }"
    )
    page.dispatch_event("main", "dragover", {"dataTransfer": files})
    expect(page.get_by_text("Drop a photo to search by it")).to_be_visible()
    page.dispatch_event("#drop", "drop", {"dataTransfer": files})
    expect(page.locator(".notice")).to_contain_text("not JPEG")
    page.go_back()
    expect(page.locator("h1")).to_have_text("scan.tif")
    page.reload()
    expect(page.locator(".notice")).to_contain_text("Choose the photo again")


def test_label_and_undo_by_keyboard_alone(visit, serve, copy):
    page = visit(serve(copy))
    press = page.keyboard.press
    tab_to(page, ".wall a")
    press("ArrowRight")
    press("Enter")
    expect(page.locator("h1")).to_have_text("beach-1.jpg")

    tab_to(page, ".tools button")
    for key in ("Enter", "ArrowUp", "Shift+ArrowRight", "Enter"):
        press(key)
    expect(page).to_have_url(re.compile("box=53%2C38%2C58%2C43"))
    tab_to(page, ".bars a")
    press("End")
    with page.expect_response(lambda reply: "region" in (reply.request.post_data or "")) as search:
        press("Enter")
    regions = [hit["region"] for hit in search.value.json()[:3]]
    expect(page.locator(".similar")).to_have_attribute("aria-busy", "false")

    before = texstore.open(copy).features(regions=regions)["label"].tolist()
    tab_to(page, ".cards a")
    for key in ("Space", "ArrowRight", "ArrowRight", "Shift+Space", "l"):
        press(key)
    page.keyboard.type(f"{MARKUP}\n")
    expect(page.locator(".toast")).to_contain_text(f"Labelled 3 regions as “{MARKUP}”")
    expect(names_on_cards(page).nth(2)).to_have_text(MARKUP)
    expect(page.locator(".cards a").nth(2)).to_be_focused()
    assert texstore.open(copy).features(regions=regions)["label"].tolist() == [MARKUP] * 3

    browsing = visit(serve(copy))
    browsing.get_by_role("link", name=MARKUP).click()
    expect(browsing.locator("h1")).to_have_text(MARKUP)
    expect(browsing.locator(".wall li").first).to_be_visible()

    press("Control+z")
    expect(page.locator(".toast")).to_contain_text("Undone")
    assert texstore.open(copy).features(regions=regions)["label"].tolist() == before


def test_teach_it_a_new_concept(visit, serve, tmp_path, store, ingest, scheduler):
    photos = make_archive(tmp_path / "photos", range(3))
    for number in range(6):
        pixels = make_beach(10 + number, 256, 192)[0]
        gravel = skimage.data.gravel()[60 * number :, 40 * number :][:128, :256]
        pixels[64:] = gravel[..., None] * np.array([1, 0.45, 0.9])
        save(pixels, photos / f"heather-{number}.jpg", quality=92)
    ingest(photos)
    texstore.classify(store)
    opened = texstore.open(store)
    page = visit(serve(store, scheduler=scheduler), f"#/photo/{opened.image_of('heather-0.jpg')}?k=12")

    page.mouse.click(*point_on_photo(page, 0.5, 0.7))
    expect(page).to_have_url(re.compile("region="))
    expect(page.locator(".similar")).to_have_attribute("aria-busy", "false")
    page.get_by_role("button", name="Select all").click()
    page.locator(".selection").get_by_label("Concept").fill("heather")
    page.locator(".selection").get_by_role("button", name="Label", exact=True).click()
    page.get_by_role("link", name="Retrain…").click()
    expect(page.locator(".trainer")).to_contain_text("Not yet in the model: heather.")
    page.get_by_role("button", name="Retrain").click()
    page.get_by_role("link", name="See heather in 6 photos").click(timeout=PATIENCE)
    expect(page.locator(".wall .caption")).to_have_text([re.compile("heather")] * 6)

    names = page.locator(".concepts bdi").all_inner_texts()
    assert set(names) == {*load_starter().concepts, "heather"}
    regions = opened.refresh().features(images=opened.images.image.values, fields=["label", "concept"])
    assert ((regions["concept"] == "heather") & (regions["label"] == "")).any(), (
        "it names unlabelled ones too"
    )
    before, after = (
        {photo.image for photo in one.find_photos("sky").photos} for one in (opened, opened.refresh())
    )
    assert before and before <= after, "it keeps what the starter knew"


def test_it_asks_for_the_token_then_waits_for_the_store(visit, serve, tmp_path, store, ingest):
    page = visit(serve(store, token="correct-horse-battery"), refusals=[401, 404, 409])
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator(".notice")).to_contain_text("not right")
    page.keyboard.type("correct-horse-battery\n")
    expect(page.locator(".notice")).to_contain_text("There is no store yet")

    photos = tmp_path / "photos"
    for seed in range(61):
        save(make_beach(seed, 40, 32)[0], photos / f"{seed:02}.png")
    (photos / f"{MARKUP}.jpg").write_text("not a photo")
    ingest(photos, segmenter="whole")
    expect(page.locator(".wall .loaded").first).to_be_visible()
    page.reload()  # it may have opened on the ingest's first commit
    expect(page.locator(".heading")).to_contain_text("61 photos")
    expect(page.locator(".wall .loaded").nth(20)).to_be_visible()
    assert page.locator(".wall .loaded").count() < 60, "thumbnails far below wait to be scrolled to"
    last = texstore.open(store).images.path.values[-1]
    (photos / last).unlink()
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".wall li")).to_have_text([re.compile(f"{last}: the file is missing")])

    page.get_by_role("link", name="Status").click()
    expect(page.locator(".figures")).to_contain_text("Photos61")
    expect(page.locator("tbody th")).to_have_text(f"photos/{MARKUP}.jpg")
    page.get_by_role("button", name="Forget the token").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_printed_link_opens_the_page_and_bookmarks_work_from_then_on(visit, serve, seaside):
    client, link = serve(seaside, token="correct+horse&battery"), "#token=correct%2Bhorse%26battery"
    page = visit(client, link, refusals=[401])
    expect(page.locator(".wall .loaded").first).to_be_visible()
    assert page.url == f"{client.base_url}/#/"

    page = visit(client, "#token=an-outdated-token", refusals=[401])
    expect(page.locator(".wall .loaded").first).to_be_visible()

    page = visit(client, "#/status", refusals=[401])
    page.get_by_role("button", name="Forget the token").click()
    expect(page.get_by_label("Token")).to_be_visible()
    page.goto(f"{client.base_url}/{link}")  # pasted into the open tab, which does not load again
    expect(page.locator(".wall .loaded").first).to_be_visible()


def test_every_view_fits_a_phone(visit, client):
    page = visit(client, refusals=[404])
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    views = {
        "#/?contains=sea": "sea",
        "#/photo/0": "beach-0.jpg",
        "#/teach": "Teach",
        "#/photo/99": "Error",
        "#/status": "Status",
        "docs": "HTTP API",
    }
    for route, title in views.items():
        page.goto(f"{client.base_url}/{route}")
        expect(page).to_have_title(f"{title} · texstore")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, route
