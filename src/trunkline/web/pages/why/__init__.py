"""“Why can't I use this tool?”"""
