import pytest

from tests.collector.notify.mail_site import MailSite
from tests.testbed.mail import MailServer
from tests.testbed.servers import free_ports


@pytest.fixture
def server():
    running = MailServer(*free_ports(1))
    running.start()
    yield running
    running.stop()


@pytest.fixture
def site(jobspool, server):
    return MailSite(jobspool, server)
