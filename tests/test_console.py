"""The console, in Chromium."""

import base64
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from oodgate import open_store
from oodgate.calibrate import calibrate
from support import SMALL_FUSED_ZOO, Server, digit, encode, photo, tool, write_zoo
from traffic import clouds, first_gate

MARKUP = "<img src=x onerror=alert(1)>&amp;"
KEY = "open sesame"
SEND = """([kind, data, name]) => {
    const files = new DataTransfer();
    files.items.add(new File([Uint8Array.from(atob(data), (x) => x.charCodeAt(0))], name));
    document.body.dispatchEvent(kind === "drop"
        ? new DragEvent(kind, { dataTransfer: files, bubbles: true })
        : new ClipboardEvent(kind, { clipboardData: files, bubbles: true }));
}"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def locked(digits, tmp_path_factory):
    """A demo server with an API key, whose class and file names are all markup."""
    home = tmp_path_factory.mktemp("console")
    for path in digits.glob("*/*.png"):
        (folder := home / "images" / f"{MARKUP}{path.parent.name}").mkdir(0o777, True, True)
        shutil.copy(path, folder / f"{MARKUP}{path.name}")
    calibration = calibrate(home / "images", "tiny", thumbnails=True).calibration
    open_store(home / "calibration_store").save(calibration)
    with Server("--demo", "--max-body-mib", 1, cwd=home, OODGATE_API_KEY=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a server's console. A script error, a dialog or a foreign request fails the test."""
    faults, context = [], browser.new_context()

    def open_page(server):
        def check(request):
            if not request.url.startswith((server.url, "data:", "blob:")):
                faults.append(request.url)

        page = context.new_page()
        page.on("request", check)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda x: "Content Security" in x.text and faults.append(x.text))
        page.goto(server.url)
        expect(page.get_by_role("slider")).to_be_enabled()
        return page

    yield open_page
    context.close()
    assert faults == []


def pick(page, **images):
    files = [{"name": name, "mimeType": "", "buffer": data} for name, data in images.items()]
    page.locator("input[type=file]").set_input_files(files)


def test_images_can_be_picked_dropped_and_pasted(visit, server, normal, outlier):
    page = visit(server)
    pick(page, picked=normal)
    for kind in ("drop", "paste"):
        page.evaluate(SEND, [kind, base64.b64encode(outlier).decode(), kind])
    expect(page.locator(".card h2")).to_have_text(
        ["Out of distribution paste", "Out of distribution drop", "Normal picked"]
    )
    card = page.locator(".card").first
    expect(card).to_contain_text("Raised by resnet18")
    expect(card.locator(".neighbours li")).to_have_count(5)
    expect(card).to_contain_text("Calibrate with --thumbnails")
    dot, line = (card.locator(f".active {x}").first.bounding_box() for x in ("circle", ".zone"))
    assert dot["x"] + dot["width"] / 2 <= line["x"] + line["width"] + 1


def test_the_slider_shows_what_the_api_would_say(visit, server):
    page, images = visit(server), {str(n): encode(digit(n)) for n in range(300, 312)}
    pick(page, **images)
    expect(page.locator("#tally")).to_contain_text("of 12 flagged")
    slider, tallies = page.get_by_role("slider"), set()
    for keys in (["Home"], ["End"], ["ArrowLeft"] * 2):
        for key in keys:
            slider.press(key)
        alpha = float(slider.get_attribute("aria-valuetext").strip("%")) / 100
        reply = server.post(f"/detect/batch?explain=true&alpha={alpha}", files=images).json()
        for card, verdict in zip(page.locator(".card").all(), reply["results"], strict=True):
            assert card.locator(".badge").get_attribute("class") == f"badge {verdict['verdict']}"
            shown = [x.split() for x in card.locator(".numbers").all_inner_texts()[:-1]]
            assert ["active" in x for x in shown] == [x["active"] for x in verdict["detectors"]]
            thresholds = [x["threshold"] for x in verdict["explanation"]["thresholds"]]
            assert [float(x[2]) for x in shown] == pytest.approx(thresholds, rel=0.01)
        tallies.add(page.locator("#tally").inner_text())
    assert len(tallies) > 1


def test_by_keyboard_on_a_phone_with_a_key_and_markup_for_names(visit, locked, normal):
    page = visit(locked)
    page.set_viewport_size({"width": 340, "height": 700})
    expect(page.get_by_alt_text("Try normal-1.png")).to_be_visible()
    for key in ["Tab"] * 4 + ["Enter"]:  # two views, the file chooser, the first sample
        page.keyboard.press(key)
    for words, key in [("needs an API key", "wrong"), ("refused the API key", KEY)]:
        expect(page.locator(".card")).to_contain_text(words)
        page.keyboard.type(f"{key}\n")
    expect(page.locator(".neighbours img")).to_have_count(5)
    pick(page, **{MARKUP: normal})
    expect(page.locator(".card h2").first).to_have_text(f"Normal {MARKUP}")
    expect(page.locator(".neighbours b").first).to_contain_text(MARKUP)
    expect(page.locator(".neighbours .quiet").first).to_contain_text(f"/{MARKUP}")
    assert page.locator("img[src=x]").count() == 0
    for view in ("Traffic", "Images"):
        page.get_by_role("link", name=view).press("Enter")
        expect(page.locator("#versions tr")).to_have_count(1)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_errors_are_in_words(visit, locked, normal):
    page = visit(locked)
    page.evaluate("key => sessionStorage.setItem('oodgate-key', key)", KEY)
    pick(page, text=b"hello", cut=normal[:200], large=bytes(2**21))
    expect(page.locator(".card .problem")).to_contain_text(
        ["Not an image", "truncated or damaged", "over the limit of 1 MiB"]
    )
    page.context.set_offline(True)
    pick(page, later=normal)
    expect(page.locator("#trouble")).to_have_text("The gate does not answer.")
    page.context.set_offline(False)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".card h2").first).to_have_text("Normal later")
    expect(page.locator("#trouble")).to_be_hidden()


def test_the_traffic_view_follows_the_gate(visit, locked):
    page = visit(locked)
    page.get_by_role("link", name="Traffic").click()
    expect(page.locator("#drift-state")).to_have_text("Too few images to tell")
    locked.post(
        "/detect/batch",
        files=[("f", encode(digit(0).point(lambda x: 255 - x)))] * 100,
        headers={"X-API-Key": KEY},
    )
    expect(page.locator("#drift-state")).to_have_text("Drift alarm")
    drift = locked.get("/drift").json()
    expect(page.locator("#drift-words")).to_contain_text(f"{drift['flagged']} of the last")
    expect(page.locator("#versions td")).to_contain_text([drift["calibration"], "serving, active"])
    expect(page.locator("figcaption")).to_have_text(["resnet18/knn", "resnet18/texture"])


def test_a_fused_model_shows_one_threshold_and_a_heatmap(visit, digits, tmp_path, outlier):
    open_store(tmp_path).save(calibrate(digits, write_zoo(tmp_path, SMALL_FUSED_ZOO)).calibration)
    with Server("--store", tmp_path) as server:
        pick(page := visit(server), odd=outlier)
        expect(page.locator(".card .detector .zone")).to_have_count(1)
        expect(page.locator(".card .numbers", has_text=", fused")).to_have_count(2)
        assert page.locator(".heat rect").count() > 0
        assert page.locator(".heat").bounding_box() == page.locator(".frame img").bounding_box()


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    """A demo with 24 records: 20 reddish outliers and, the newest, 4 copies of a photograph."""
    home = tmp_path_factory.mktemp("review")
    open_store(home / "calibration_store").save(first_gate(home).calibration)
    with Server("--demo", cwd=home) as server:
        for image in (*clouds(range(1000, 1020), "outlier"), *[encode(photo(), "TIFF")] * 4):
            server.post("/detect", content=image)
        yield server, (home / "demo" / "admin-key").read_text()


def review(visit, server, key):
    page = visit(server)
    page.get_by_role("link", name="Review").click()
    page.get_by_label("admin key").fill(key)
    page.keyboard.press("Enter")
    return page


def test_review_needs_records_and_the_key(visit, server, reviewed):
    page = visit(server)
    page.get_by_role("link", name="Review").click()
    expect(page.get_by_text("This gate keeps no images")).to_be_visible()
    page = review(visit, reviewed[0], "wrong")
    expect(page.get_by_role("alert")).to_have_text("The gate refused the admin key.")
    expect(page.locator(".tile")).to_have_count(0)


def test_from_labels_by_keyboard_to_a_version_and_back(visit, reviewed):
    server, key = reviewed

    def stored(label):
        expect(page.locator("#progress")).to_contain_text("all saved")
        return len(
            server.get(f"/records?label={label}", headers={"X-API-Key": key.strip()}).json()[
                "records"
            ]
        )

    page, first = review(visit, server, key), server.get("/info").json()["calibration"]["id"]
    page.get_by_label("Show").select_option("all")
    expect(page.locator(".tile img[src]")).to_have_count(24)
    page.locator(".tile", has_text="Flagged", has=page.locator(".heat rect")).last.click()
    expect(page.locator("#detail")).to_contain_text("Flagged: ")
    expect(page.locator("#detail .heat rect").first).to_be_visible()
    page.keyboard.press("h")
    expect(page.locator("#detail .heat")).to_be_hidden()

    page.get_by_role("group", name="4 look-alikes").last.locator(".tile").first.click()
    page.keyboard.type("gn")
    assert stored("normal") == 4
    page.keyboard.type("nnu")
    assert stored("normal") == 5
    page.keyboard.press("Control+z")
    assert stored("normal") == 4
    page.keyboard.type("ao")
    assert (stored("outlier"), stored("none")) == (20, 0)
    expect(page.locator("#findings")).to_contain_text("24 of 24 records labelled")

    page.route("**/records/labels", lambda route: route.abort())
    page.keyboard.type("c")
    expect(page.get_by_role("alert")).to_contain_text("The change was not saved")
    expect(page.locator("#progress")).to_contain_text("24 of 24 on this page labelled")

    page.get_by_role("button", name="Learn from").click()
    expect(page.locator("#outcome")).to_contain_text("It learnt 20 outliers")
    for image in clouds(range(2000, 2020), "outlier"):
        server.post("/detect", content=image)
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".changes img[src]").first).to_be_visible()
    page.get_by_role("button", name="Activate").click()
    expect(page.locator("#about")).not_to_contain_text(first)
    page.get_by_role("button", name="Roll back").dblclick()
    expect(page.locator("#outcome")).to_contain_text(f"Version {first} is active.")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
