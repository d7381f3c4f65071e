from veilfit.cli.main import main

raise SystemExit(main())
