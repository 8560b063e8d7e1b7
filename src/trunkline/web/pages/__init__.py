"""The pages, in one folder for each subject.

A folder's `__init__.py` holds its routes, beside the templates, styles and scripts that they use. A
large subject has further modules. Every router defined in any of them is served.
"""
