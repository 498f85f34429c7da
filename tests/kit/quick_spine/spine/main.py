from spine.driver import Driver


def run(cfg):
    driver = Driver(cfg)
    for entry in range(len(driver.reader.entry_index)):
        driver.process(entry=entry, iteration=entry)
