"""Text, HTML, Markdown, CSV and plots. Views read results and compute no statistic.

`models`, `study`, `outsourced` and `review` choose the words and fill `Table`s; `text`, `markdown` and `html` render
them. Jinja2, matplotlib and Rich are slow to import, so each is loaded only when it has something to draw.
"""
