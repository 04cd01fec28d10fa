from moc_gui.cli import main

raise SystemExit(main())
