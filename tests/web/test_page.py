import contextlib
import os
import re
import shutil

import numpy as np
import pytest
import skimage.data
from playwright.sync_api import expect

import texstore
from tests.archives import make_archive, make_beach, save
from texstore.models import load_starter
from texstore.store.fields import predicted_concepts

MARKUP = '<img src=x onerror=alert(1)> & "50%": #1?'
PATIENCE = 60_000
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


@contextlib.contextmanager
def holding(page, pattern):
    """Keep the matching requests from the server until the block ends."""
    held = []
    page.route(pattern, lambda route: held.append(route) if held is not None else route.continue_())
    yield held
    waiting, held = held, None
    for route in waiting:
        route.continue_()


def open_results(visit, client, route="#/photo/0?region=0", **options):
    page = visit(client, route, **options)
    expect(page.locator(".cards .picture").first).to_be_visible()
    return page


def tick(page, *places):
    """Tick some cards, and give their regions."""
    for place in places:
        page.locator(".cards input").nth(place).check()
    return [
        int(page.locator(".cards a").nth(place).get_attribute("id").removeprefix("region-"))
        for place in places
    ]


def labels_of(store, regions):
    return texstore.open(store).features(regions=regions, fields=["label"])["label"].tolist()


def expect_toast(page, text):
    expect(page.locator(".toast")).to_contain_text(text)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def expect_settled(page):
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def names_on_cards(page):
    return page.locator(".cards .naming bdi")


def point_on_photo(page, across, down):
    expect(page.locator(".stage .picture")).to_be_visible()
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
    expect(page.locator(".wall .picture")).to_have_count(8)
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
        [os.path.basename(hit.path) for hit in opened.search(region=int(sand), k=24, per_photo=1)]
    )

    page.get_by_role("radio", name="Concept").check()
    expect(page).to_have_url(re.compile("by=concept"))
    expect(page.locator(".similar")).to_have_attribute("aria-busy", "false")
    page.get_by_role("button", name="Filters").click()
    page.get_by_label("Folder", exact=True).fill("plain")
    page.keyboard.press("Enter")
    wanted = [
        os.path.basename(hit.path)
        for hit in opened.search(region=int(sand), by="concept", under="plain", k=24, per_photo=1)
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
    expect(page.locator(".regions path").nth(2)).to_be_attached()
    expect(page.locator(".stage .chosen")).to_have_attribute("d", re.compile("^M"))
    expect(page.locator(".tags bdi").first).to_be_visible()
    for top, concept in ((0.78, "sand"), (0.02, "sky")):
        drag(page, (0.02, top), (0.98, top + 0.21))
        expect(names_on_cards(page).first).to_have_text(concept)

    session, drop = (
        page.context.new_cdp_session(page),
        {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1},
    )
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 900, "y": 500, "data": drop})
    expect_toast(page, "is a folder")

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
    press("End")
    press("ArrowLeft")
    press("Enter")
    expect(page.locator("h1")).to_have_text("beach-1.jpg")

    tab_to(page, ".tools button")
    press("Enter")
    expect(page.locator(".frame")).to_be_focused()
    for key in ("ArrowUp", "Shift+ArrowRight", "Enter"):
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
    for key in ("Space", "ArrowRight", "ArrowRight", "Shift+Space"):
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
    page = visit(serve(store, scheduler=scheduler), f"#/photo/{opened.image_of('heather-0.jpg')}?k=12&all=1")

    page.mouse.click(*point_on_photo(page, 0.5, 0.7))
    expect(page).to_have_url(re.compile("region="))
    expect(page.locator(".similar")).to_have_attribute("aria-busy", "false")
    page.get_by_role("button", name="Select all").click()
    page.locator(".selection").get_by_label("Concept").fill("heather")
    page.locator(".selection").get_by_role("button", name="Label", exact=True).click()
    page.get_by_role("link", name="Retrain…").click()
    expect(page.locator(".trainer")).to_contain_text("Not yet in the model: heather.")
    button(page, "Retrain").click()
    page.get_by_role("link", name="See heather in 6 photos").click(timeout=PATIENCE)
    expect(page.locator(".wall .caption")).to_have_text([re.compile("heather")] * 6)

    assert {"heather", "sky"} <= {*page.locator(".strip bdi").all_inner_texts()}
    assert set(predicted_concepts(opened.refresh().snapshot)) == {*load_starter().concepts, "heather"}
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
    expect(page.locator(".wall .picture").first).to_be_visible()
    expect(page.locator(".heading")).to_contain_text("61 photos")
    expect(page.locator(".wall .picture").nth(20)).to_be_visible()
    assert page.locator(".wall .picture").count() < 60, "thumbnails far below wait to be scrolled to"
    last = texstore.open(store).images.path.values[0]
    (photos / last).unlink()
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".wall li")).to_have_text([re.compile(f"{last}: the file is missing")])

    page.get_by_role("link", name="Status").click()
    expect(page.locator(".figures")).to_contain_text("Photos61")
    expect(page.get_by_label("Failed and waiting files").locator("tbody th")).to_have_text(
        f"photos/{MARKUP}.jpg"
    )
    page.get_by_role("button", name="Forget the token").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_printed_link_opens_the_page_and_bookmarks_work_from_then_on(visit, serve, seaside):
    client, link = serve(seaside, token="correct+horse&battery"), "#token=correct%2Bhorse%26battery"
    page = visit(client, link, refusals=[401])
    expect(page.locator(".wall .picture").first).to_be_visible()
    assert page.url == f"{client.base_url}/#/"

    page = visit(client, "#token=an-outdated-token", refusals=[401])
    expect(page.locator(".wall .picture").first).to_be_visible()

    other, page = page, visit(client, "#/status", refusals=[401])
    page.get_by_role("button", name="Forget the token").click()
    expect(other.get_by_label("Token")).to_be_visible()
    expect(other.locator(".picture")).to_have_count(0)
    expect(page.get_by_label("Token")).to_be_visible()
    page.goto(f"{client.base_url}/{link}")  # pasted into the open tab, which does not load again
    expect(page.locator(".wall .picture").first).to_be_visible()


def test_every_view_fits_a_phone(visit, client):
    page = visit(client, refusals=[404], **PHONE, color_scheme="dark")
    views = {
        "#/?contains=sea": "sea",
        "#/photo/0": "beach-0.jpg",
        "#/teach": "Teach",
        "#/copies": "Copies",
        "#/photo/99": "Error",
        "#/status": "Status",
        "docs": "HTTP API",
    }
    for route, title in views.items():
        page.goto(f"{client.base_url}/{route}")
        expect(page).to_have_title(f"{title} · texstore")
        expect_settled(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, route


def test_what_is_typed_after_ticking_is_the_label(visit, serve, copy):
    page = open_results(visit, serve(copy), refusals=[422])
    for name in ("lawn", "snow", "Sky line"):
        regions = tick(page, 0, 1)
        page.keyboard.type(f"{name}\n")
        expect_toast(page, f"Labelled 2 regions as “{name}”")
        assert labels_of(copy, regions) == [name] * 2

    tick(page, 4)
    page.keyboard.type("never mind")
    page.locator(".selection .close").click()
    regions = tick(page, 2)
    page.keyboard.type("ice")
    regions += tick(page, 3)
    page.keyboard.press("Enter")
    expect_toast(page, "“ice”")
    assert labels_of(copy, regions) == ["ice"] * 2

    tick(page, 0, 1, 2)
    page.locator("#label-selection").fill("  ")
    page.keyboard.press("Enter")
    expect_toast(page, "cannot name")
    expect(page.locator(".selection b")).to_have_text("3 selected")

    for chosen, told in (
        ((), "Removed the labels of 3 regions."),
        ((0, 3), "Removed the label of 1 region."),
        ((0,), "no label"),
    ):
        tick(page, *chosen)
        page.locator(".selection").get_by_text("Remove label").dblclick()
        expect_toast(page, told)
    expect(page).to_have_url(re.compile("#/photo/0.region=0$"))


def test_labellings_queue_and_are_undone_and_redone_one_by_one(visit, serve, copy):
    page = open_results(visit, serve(copy))
    regions = []
    with holding(page, "**/api/labels"):
        for place, name in enumerate(("fog", "mist", "haze")):
            regions += tick(page, place)
            page.keyboard.type(f"{name}\n")
        expect(page.locator(".cards").get_by_text("saving…")).to_have_count(3)
        before = labels_of(copy, regions)
    expect_toast(page, "“haze”")
    assert labels_of(copy, regions) == ["fog", "mist", "haze"]

    button(page, "Undo").dblclick(delay=150)
    expect_toast(page, "Undone: Labelled 1 region as “haze”")
    page.locator("#label-subject").focus()
    page.keyboard.press("Control+z")
    expect_toast(page, "Undone: Labelled 1 region as “mist”")
    assert labels_of(copy, regions) == ["fog", *before[1:]]
    page.keyboard.press("Control+Shift+Z")
    page.keyboard.press("Control+y")
    expect_toast(page, "Redone: Labelled 1 region as “haze”")
    assert labels_of(copy, regions) == ["fog", "mist", "haze"]

    page.keyboard.type("cloud\n")
    page.keyboard.press("Control+z")  # in the field, and before the label is saved
    expect_toast(page, "Undone: Labelled 1 region as “cloud”")
    expect(page.locator(".subject bdi")).to_have_text("fog")


def test_teach_changes_every_label_of_a_concept(visit, serve, album, store):
    client = serve(shutil.copytree(album, store))
    page, chips = open_results(visit, client, "#/teach"), ".chips a"
    expect(page.locator(".trainer")).to_contain_text("It has all your labels.")
    page.locator(chips, has_text="sand").click()
    button(page, "Select all 66").click()
    expect(page.locator(".selection b")).to_have_text("66 selected")
    page.keyboard.type("grit\n")
    expect(page.locator(chips)).to_have_text(["All", "grit66", "sand0", "sea66", "sky66"])
    expect(page.locator(".trainer")).to_contain_text("It lacks your newest labels.")

    page.locator(chips, has_text="grit").click()
    button(page, "Select all 66").click()
    page.get_by_text("Remove label").click()
    expect(page.locator(".notice")).to_contain_text("No labels here")
    page.locator(chips, has_text="sea").click()
    page.get_by_label("New name of sea").fill("lake")
    button(page, "Rename").click()
    expect(page.locator(".chips [aria-current]")).to_have_text("lake66")
    button(page, "Remove “lake”").click()
    expect(page.locator(chips)).to_have_text(["All", "sky66"])
    for _ in range(4):
        page.keyboard.press("Control+z")
    expect(page.locator(chips)).to_have_text(["All", "sand66", "sea66", "sky66"])


def test_suggestions_and_a_selection_outlast_a_retrain_and_the_starter_comes_back(
    visit, serve, copy, scheduler
):
    client = serve(copy, scheduler=scheduler)
    page = open_results(visit, client, "#/teach?concept=sand")
    for name in ("Least sure", "Likely matches"):
        page.get_by_role("link", name=name).click()
        expect_settled(page)
        expect(page.locator(".cards .labelled")).to_have_count(0)
    expect(names_on_cards(page)).to_have_text(["sand"] * 2)  # one in each photo that has no mask

    button(page, "Go back to the starter").click()
    regions = tick(page, 0, 1)
    page.keyboard.type("du")
    expect(page.locator(".outcome")).to_contain_text("The starter is back", timeout=PATIENCE)
    expect(page.locator(".trainer")).to_contain_text("The starter model. It lacks your newest labels.")
    page.keyboard.type("ne\n")
    expect_toast(page, "Labelled 2 regions as “dune”")
    assert labels_of(copy, regions) == ["dune"] * 2


def test_boxes_teach_it_to_map_a_texture_image(visit, serve, tmp_path, store, ingest, scheduler):
    halves = [skimage.data.brick()[:384, :256], skimage.data.grass()[:384, :256]]
    ingest(save(np.hstack(halves), tmp_path / "photos" / "both.png").parent, segmenter="whole")
    page = open_results(visit, serve(store, scheduler=scheduler), "#/photo/0?box=0,0,64,64")
    for name, left in (("brick", 0.03), ("grass", 0.55)):
        drag(page, (left, 0.05), (left + 0.4, 0.7))
        page.keyboard.type(f"{name}\n")
        expect_toast(page, f"Labelled the box as “{name}”")
    expect(page.locator(".boxed")).to_have_text(["brick", "grass"])
    page.get_by_role("link", name="Retrain…").click()
    expect(page.locator(".cards .picture")).to_have_count(2)
    button(page, "Retrain").click()
    expect(page.locator(".outcome")).to_contain_text("The model is retrained", timeout=PATIENCE)
    page.go_back()
    expect(page.locator(".known")).to_have_count(2)
    for name, across in (("brick", 0.2), ("grass", 0.8)):
        page.mouse.move(*point_on_photo(page, across, 0.9))
        expect(page.locator(".tip")).to_have_text(name)


def test_filters_keep_what_is_typed_and_old_answers_lose(visit, album_client):
    page = open_results(visit, album_client)
    button(page, "Filters").click()
    page.locator("#filter-concept").focus()
    for letter, concept in (("s", "sand"), ("k", "sky")):
        page.keyboard.type(letter)
        expect(names_on_cards(page).first).to_have_text(concept)
    folder = page.get_by_label("Folder", exact=True)
    with holding(page, "**/api/search"):
        page.get_by_label("How many results").select_option("48")
        page.get_by_label("How many results").select_option("12")
        folder.press_sequentially("20")
    expect(page.locator(".cards li")).to_have_count(12)
    page.keyboard.type("20")
    expect(folder).to_have_value("2020")
    expect(page.locator("#folder-names option")).to_have_count(1)
    expect(page.locator("#folder-names option")).to_have_attribute("value", "photos/2020")
    page.keyboard.press("Enter")
    expect(page.locator(".cards li")).to_have_count(6)
    expect(page.locator("#filter-concept option").last).to_have_text("unknown")


def test_a_new_search_starts_at_the_top_and_back_finds_the_place(visit, album_client):
    page = open_results(visit, album_client, "#/photo/0?k=96&all=1")
    page.mouse.wheel(0, 900)
    page.wait_for_function("() => scrollY === 900")
    page.locator(".bars a").last.click()
    expect_settled(page)
    assert page.evaluate("scrollY") == 0
    page.go_back()
    page.wait_for_function("() => scrollY === 900")


def test_it_recovers_from_a_drop_of_the_network(visit, serve, copy):
    page = open_results(visit, serve(copy), "#/teach", refusals=["ERR_INTERNET_DISCONNECTED", 424])
    page.context.set_offline(True)
    regions = tick(page, 0)
    page.keyboard.type("fog\n")
    expect(page.locator(".banner")).to_contain_text("1 change to labels will be saved")
    page.locator(".chips a", has_text="sky").click()
    expect(page.locator(".notice")).to_contain_text("does not answer")
    page.context.set_offline(False)
    expect_toast(page, "“fog”")
    expect(page.locator(".cards .picture").first).to_be_visible()
    assert labels_of(copy, regions) == ["fog"]

    page.route("**/api/search", lambda route: route.fulfill(status=424, json={"detail": "No disk."}), times=1)
    page.locator(".cards a").first.click()
    button(page, "Try again").click()
    expect(page.locator(".similar .picture").first).to_be_visible()


def test_a_phone_drags_a_tall_box_and_is_shown_the_results(visit, client):
    page = open_results(visit, client, **PHONE)
    session = page.context.new_cdp_session(page)
    for kind, down in (("touchStart", 0.1), ("touchMove", 0.4), ("touchMove", 0.9), ("touchEnd", None)):
        points = [dict(zip("xy", point_on_photo(page, 0.3 + down / 8, down), strict=True))] if down else []
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_timeout(120)  # a flick would start a fling, which swallows the next tap
    expect(page).to_have_url(re.compile(r"box=50%2C13%2C16%2C102"))
    onward = page.get_by_role("button", name="8 results")
    expect(onward).to_be_in_viewport(ratio=1)
    onward.tap()
    expect(page.locator(".cards a").first).to_be_in_viewport(ratio=1)

    page.get_by_role("link", name="Browse").tap()
    last = page.locator(".strip a:not(.also)").last
    last.scroll_into_view_if_needed()
    scrolled = page.locator(".strip").evaluate("strip => strip.scrollLeft")
    last.tap()
    expect(last).to_have_attribute("aria-current", "true")
    expect_settled(page)
    assert page.locator(".strip").evaluate("strip => strip.scrollLeft") >= scrolled > 0


def test_views_follow_the_store_and_its_source(visit, serve, tmp_path, store, ingest):
    photos = make_archive(tmp_path / "photos", range(2))
    ingest(photos)
    texstore.classify(store)
    client = serve(store)
    browsing, status = (visit(client, route, refusals=[404]) for route in ("", "#/status"))
    expect(status.locator(".figures")).to_contain_text("all classified")
    (photos / "beach-0.jpg").unlink()
    ingest(make_archive(photos, [2, 3]))
    expect(browsing.locator(".wall li")).to_have_count(3)
    expect(browsing.locator(".concepts")).to_contain_text("Not classified yet: 2 photos")
    expect(status.locator(".figures")).to_contain_text("2 photos not classified yet")
    expect(status.get_by_label("Missing photos")).to_contain_text("photos/beach-0.jpg")
    photos.rename(tmp_path / "unmounted")
    expect(status.get_by_label("Sources")).to_contain_text("unreachable")
    expect(status.locator(".alarm")).to_be_visible()


def test_browse_by_date_and_folder_and_find_copies(visit, album_client, album):
    page = visit(album_client)
    captions = page.locator(".wall .caption")
    expect(captions.first).to_have_text("beach-65.jpg14 Jun 2020")
    page.get_by_label("Jump to a month").select_option(label="March 2016 (1)")
    expect(captions.first).to_have_text("beach-14.jpg14 Mar 2016")
    page.get_by_label("Order").select_option("added")
    expect(captions.first).to_contain_text(os.path.basename(texstore.open(album).images.path.values[-1]))

    page.locator(".tree a", has_text="2020").click()
    expect(captions).to_have_count(6)
    expect(page.locator(".strip a", has_text="sky")).to_have_text("sky6")
    page.locator(".tree a", has_text="copies").click()
    page.get_by_role("link", name="twin.jpg").click()
    expect(page.locator("h1")).to_have_text("twin.jpg")
    expect(page.locator(".twins")).to_have_text("Also at photos/2015/beach-0.jpg")
    page.get_by_role("radio", name="Photo").check()
    expect(page.locator(".cards li:has(.flag) .file")).to_contain_text(["beach-0.jpg", "small.jpg"])
    page.get_by_label("Another feature set").select_option("scene")
    expect(page.locator(".flag")).to_have_count(0)
    expect(page.locator(".cards li")).to_have_count(24)

    button(page, "View large").click()
    assert page.locator(".stage").bounding_box()["height"] > 800
    page.keyboard.press("Escape")
    expect(page.locator(".large")).to_have_count(0)
    page.goto(f"{album_client.base_url}/#/copies?under=copies")
    expect(page.locator(".group").first).to_contain_text("photos/copies/small.jpg")
