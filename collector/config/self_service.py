"""The config's table for the self-service directories."""

from typing import Annotated, Literal

from msgspec import Meta

from collector.config.section import Section, about


class SelfService(Section, frozen=True):
    """Directories in which the collector keeps each user's and each account's jobs, so that users can see their own
    without access to the archive. See docs/self-service-setup.md."""

    path: Annotated[
        str | None,
        about(
            "Where the directories are. Use a file system with ACLs that the login nodes mount. "
            "If unset, there are none.",
            '"/shared/jobspool/users"',
        ),
    ] = None
    access: Annotated[
        Literal["owner", "everyone"],
        about(
            'Who can see a job. With "owner", its user and the coordinators and leaders of its account can. '
            'With "everyone", all users can, as in Slurm by default.'
        ),
    ] = "owner"
    other_clusters: Annotated[
        tuple[str, ...],
        about(
            "Other clusters in the archive whose jobs are included. "
            "List only those on which a user name means the same person as here. "
            "A user sees a job there only if it ran under the uid that they have here.",
            '["old-fox"]',
        ),
    ] = ()
    leaders: Annotated[
        dict[str, tuple[str, ...]],
        about(
            "For an account, the users who can see its jobs and those of the accounts below it, "
            "besides its Slurm coordinators.",
            '{ physics = ["ann", "bob"] }',
        ),
    ] = {}
    nfs4_domain: Annotated[
        Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]+\Z")] | None,
        about(
            "The NFSv4 domain, for a file server that needs NAME@DOMAIN in ACLs, as with Kerberos. "
            "If unset, ACLs have numeric user IDs.",
            '"example.org"',
        ),
    ] = None
