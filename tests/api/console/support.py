"""Steps that several of the console's tests take."""

from playwright.sync_api import expect

from tests.support.scripted import script

ENDLESS = script(50_000, step=0.02)


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    expect(page.locator("#who")).not_to_be_empty()


def go(page, route):
    page.evaluate("route => location.assign(`#/${route}`)", route)


def press(page, name):
    page.get_by_role("button", name=name).click()


def row_of(page, name):
    return page.locator(f'tr[data-id="{name}"]')


def figure(page, title):
    """A plot's latest value."""
    return page.locator(f'.plot[data-title="{title}"] strong')
