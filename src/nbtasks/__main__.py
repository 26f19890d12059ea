from nbtasks.cli.main import main

raise SystemExit(main())
