"""Text, HTML, Markdown, CSV and plots. Views read results and compute no statistic.

Most modules choose the words, and fill `Table`s and `Chart`s, which `contents` lists. `text`, `markdown`, `html`,
`word` and `svg` render them. Their libraries are slow to import, so each is loaded only when it is needed.
"""
