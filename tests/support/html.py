"""An HTML parser that collects the tag counts, the links and the text of a page."""

from collections import Counter
from html.parser import HTMLParser


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = Counter()
        self.links = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data
