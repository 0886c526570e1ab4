from marl_offline.cli import main

if __name__ == "__main__":
    main()
