---
name: Job Statistics
category: Jobs
description: See how efficiently your jobs ran, why they ended, and what to request next time.
icon: fas://chart-line
