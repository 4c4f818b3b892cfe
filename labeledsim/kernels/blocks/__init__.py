"""One block of responses: trial means, gaps and centring."""
