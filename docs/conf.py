"""Sphinx's settings. `make docs` builds the site."""

import thinwood

project, version = "thinwood", thinwood.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
default_role = "py:obj"
myst_heading_anchors = 3
myst_enable_extensions = ["deflist"]

autodoc_typehints = "none"  # the docstrings give them in words
autodoc_member_order = "groupwise"
templates_path = ["_templates"]
numpydoc_show_class_members = False

html_theme, html_title = "furo", "thinwood"
html_static_path, html_css_files = ["_static"], ["tables.css"]
html_show_copyright = html_copy_source = False
