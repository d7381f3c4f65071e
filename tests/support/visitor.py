"""Uses the owner's page over plain HTTP."""

import html
import re

import requests


class Visitor:
    def __init__(self, page, folder):
        self.page, self.folder, self.base = page, folder, page.address
        self.origin = page.address.rsplit("/", 2)[0]
        self.http = requests.Session()
        self.http.trust_env = False

    def get(self, screen):
        return self._settled(self.http.get(self.base + screen))

    def post(self, screen, **form):
        headers = {"Origin": self.origin, "Referer": self.base + screen}
        return self._settled(self.http.post(self.base + screen, form, headers=headers))

    def open(self, study, data=None):
        (path := self.folder / "study.json").write_text(study.to_json())
        text = self.post("open", path=path)
        self.base += f"study/{study.id}/"
        if data is not None:
            data.to_csv(self.folder / "data.csv", index=False)
            text = self.post("files", path=self.folder / "data.csv")
        return text

    def answer(self, screen, **form):
        return self.post(screen, shown=shown_id(self.get(screen)), **form)

    def _settled(self, response):
        while "data-progress" in response.text:
            response = self.http.get(response.url)
        return html.unescape(response.text)


def shown_id(text):
    return re.search(r'name="shown" value="(\w+)"', text)[1]
