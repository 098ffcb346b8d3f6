"""The places to practise in that come with habitd. Each is an entry point, like any plug-in."""
