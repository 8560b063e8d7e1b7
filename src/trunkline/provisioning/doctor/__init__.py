"""Tries each step from a server's address to its tool list, and changes nothing on the way."""

from trunkline.provisioning.doctor.examination import examine
from trunkline.provisioning.doctor.findings import Finding, Report
from trunkline.provisioning.doctor.subjects import subject_named
from trunkline.provisioning.doctor.survey import examine_catalog

__all__ = ["Finding", "Report", "examine", "examine_catalog", "subject_named"]
